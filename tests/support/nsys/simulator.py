"""Stands in for NXP's simulator. Its configuration is one word: how it rounds, or its fault."""

import socket
import struct
import sys
from pathlib import Path

from tests.support.rt700.npu import network_of


def main():
    config, firmware = map(Path, sys.argv[1:])
    firmware.read_bytes()
    with socket.socket(fileno=0) as connection, connection.makefile("rb") as line:
        connection.sendall(b"!")
        while size := line.read(4):
            network = network_of(line.read(*struct.unpack("I", size)), config.read_text())
            inputs = []
            for count in network.input_bytes:
                connection.sendall(struct.pack("I", count))
                inputs.append(line.read(count))
            for output in network.run(inputs):
                connection.sendall(struct.pack("I", len(output)) + output)


if __name__ == "__main__":
    main()
