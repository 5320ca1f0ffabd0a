"""Plays `ssh` as far as labgrid uses it for tunnels, on loopback, and notes each in SSH_LOG."""

import os
import select
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path


def carry(near, port):
    with near, socket.create_connection(("127.0.0.1", port)) as far, suppress(OSError):
        while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
            (far if source is near else near).sendall(data)


def forward(tunnel, through):
    local, _, remote = tunnel.removeprefix("-L").split(":")
    with Path(os.environ["SSH_LOG"]).open("a") as log:
        print(through, local, remote, file=log)
    listener, user = socket.create_server(("127.0.0.1", int(local))), os.pidfd_open(os.getppid())
    if os.fork() == 0:
        while user not in select.select([listener, user], [], [])[0]:
            arguments = (listener.accept()[0], int(remote))
            threading.Thread(target=carry, args=arguments, daemon=True).start()


if __name__ == "__main__":
    if "unreachable" in sys.argv:
        sys.exit("ssh: no route to host")
    if "forward" in sys.argv:
        forward(*sys.argv[-2:])
    elif sys.argv[-1] == "cat":
        sys.stdin.read()
