"""Real servers for boards on other machines, all listening on loopback only."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

HOST = "127.0.0.1"
SER2NET = shutil.which("ser2net") or "/usr/sbin/ser2net"

# labgrid's exporter tells ser2net to listen on every interface.
_SER2NET_ON_LOOPBACK = f"""#!{sys.executable}
import os, sys
os.execv({SER2NET!r}, ["ser2net", *(a.replace(",tcp,", ",tcp,{HOST},") for a in sys.argv[1:])])
"""


def free_port():
    with socket.socket() as listener:
        listener.bind((HOST, 0))
        return listener.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def is_listening(port):
    """Asks the kernel, because a trial connection would use up the server's one client."""
    tables = "".join(table.read_text() for table in Path("/proc/net").glob("tcp*"))
    return re.search(f"0100007F:{port:04X} 0+:0000 0A", tables) is not None


@contextmanager
def server(command, port=None, **keywords):
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, **keywords)
    try:
        wait_until(lambda: port is None or is_listening(port) or process.poll() is not None)
        assert process.poll() is None, f"{command} did not start"
        yield process
    finally:
        process.terminate()
        try:
            process.wait(2)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def serial_server(device, *, raw=False):
    port = free_port()
    telnet = "" if raw else "telnet(rfc2217,mode=server),"
    accepter = f"connection: &board#  accepter: {telnet}tcp,{HOST},{port}"
    connector = f"  connector: serialdev(nouucplock=true),{device},115200n81,local"
    with server([SER2NET, "-d", "-n", "-Y", accepter, "-Y", connector], port):
        yield f"{'socket' if raw else 'rfc2217'}://{HOST}:{port}"


@contextmanager
def probe_server(probe, folder):
    port = free_port()
    command = [sys.executable, "-m", "pyocd", "server", "--probe", probe, "--port", str(port)]
    with server(command, port, cwd=folder):
        yield port


def with_ssh_double(folder, monkeypatch):
    """Returns a function that gives each tunnel so far: its SSH host, near port and far port."""
    (folder / "bin").mkdir()
    ssh, log = folder / "bin/ssh", folder / "ssh.log"
    ssh.write_text(f"#!{sys.executable}\n{Path(__file__).with_name('ssh_double.py').read_text()}")
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{ssh.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("SSH_LOG", str(log))
    return lambda: [line.split() for line in log.read_text().splitlines()]


class Labgrid:
    """A coordinator, and an exporter whose serial port belongs to the place `bench`."""

    def __init__(self, folder, device=None, *, resource=None, isolated=False):
        self._folder = folder
        self._resource = resource or f"RawSerialPort: {{port: {device}}}"
        self._isolated = ["--isolated"] * isolated
        self._port = free_port()
        self.address = f"{HOST}:{self._port}"

    def __enter__(self):
        wrapper = self._folder / "ser2net"
        wrapper.write_text(_SER2NET_ON_LOOPBACK)
        wrapper.chmod(0o755)
        exports = self._folder / "exports.yaml"
        exports.write_text(f"bench:\n  {self._resource}\n")
        (self._folder / "places.yaml").write_text(
            "bench:\n  matches:\n  - {exporter: '*', group: bench, cls: '*'}\n"
        )
        coordinator = [*_module("coordinator"), "--listen", self.address]
        exporter = [*_module("exporter"), "-c", self.address, "--hostname", HOST, str(exports)]
        exporter += self._isolated
        path = {**os.environ, "PATH": f"{self._folder}:{os.environ['PATH']}"}
        with ExitStack() as stack:
            self.coordinator = stack.enter_context(
                server(coordinator, self._port, cwd=self._folder)
            )
            stack.enter_context(server(exporter, cwd=self._folder, env=path))
            wait_until(lambda: "NetworkSerialPort" in self.client("resources"))
            self._servers = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._servers.close()

    def client(self, *arguments):
        command = [*_module("client"), "-x", self.address, "-p", "bench", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def holder(self):
        return self.client("show").split("acquired: ")[1].splitlines()[0]


def _module(name):
    return [sys.executable, "-m", f"labgrid.remote.{name}"]
