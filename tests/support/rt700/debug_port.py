"""A GDB stub for the Unicorn chip, so that pyOCD reaches it through the harness's `qemu:` probe."""

import select
import socket
import threading
from contextlib import contextmanager, suppress

from unicorn import UcError
from unicorn import arm_const as arm

from tests.support.rt700.xspi import FLASH, FLASH_SIZE

_REGISTERS = {n: getattr(arm, f"UC_ARM_REG_R{n}") for n in range(15)}
_REGISTERS |= {15: arm.UC_ARM_REG_PC, 25: arm.UC_ARM_REG_XPSR}


@contextmanager
def debug_port(chip, path):
    """Yields the probe's id."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        threading.Thread(target=_accept, args=(chip, listener), daemon=True).start()
        yield f"qemu:{path}"
        listener.shutdown(socket.SHUT_RDWR)


def _accept(chip, listener):
    with suppress(OSError):
        while True:
            with listener.accept()[0] as connection, suppress(ConnectionError):
                _serve(chip, connection)


def _serve(chip, connection):
    def send(packet):
        connection.sendall(b"$%s#%02x" % (packet, sum(packet) & 0xFF))

    chip.halt()
    running, pending = False, b""
    while True:
        if running and chip.halted:
            running = False
            send(b"T05")
        if not select.select([connection], [], [], 0.0005 if running else 1)[0]:
            continue
        if not (data := connection.recv(65536)):
            return
        pending += data
        while pending := pending.lstrip(b"+"):
            if pending.startswith(b"\x03"):
                pending = pending[1:]
                if running:
                    running = False
                    send(b"T02" if chip.halt() else b"T05")
                continue
            packet, _, rest = pending[1:].partition(b"#")
            if len(rest) < 2:
                break
            pending = rest[2:]
            connection.sendall(b"+")
            if packet == b"c":
                running = True
                chip.resume()
            else:
                send(_answer(chip, packet.decode()).encode())


def _answer(chip, packet):
    kind, body = packet[0], packet[1:]
    if kind == "p":
        return chip.cpu.reg_read(_REGISTERS[int(body, 16)]).to_bytes(4, "little").hex()
    if kind == "P":
        number, value = body.split("=")
        thumb = int(number, 16) == 15
        value = int.from_bytes(bytes.fromhex(value), "little")
        chip.cpu.reg_write(_REGISTERS[int(number, 16)], value | thumb)
    elif kind in "mM":
        place, _, data = body.partition(":")
        address, size = (int(each, 16) for each in place.split(","))
        if FLASH <= address < FLASH + FLASH_SIZE and (data or not chip.flash.readable):
            return "E14"
        try:
            if not data:
                return chip.cpu.mem_read(address, size).hex()
            chip.cpu.mem_write(address, bytes.fromhex(data))
            if address < FLASH:
                chip.cpu.ctl_remove_cache(address, address + size)
        except UcError:
            return "E14"
    elif packet.startswith("qRcmd"):
        chip.reset()
    return "OK"
