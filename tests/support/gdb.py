"""The real GDB, in batch mode."""

import subprocess

from elftools.elf.elffile import ELFFile


def start_of_spin(device):
    with device.image.elf.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".symtab")
        return [symbols.get_symbol_by_name("_ZN3hil4port4spinEm")[0]["st_value"] & ~1]


def run_gdb(elf, port, *commands):
    """Attaches, gives the commands and leaves. Returns what it printed."""
    attach = f"target extended-remote localhost:{port}"
    arguments = [part for command in (attach, *commands) for part in ("-ex", command)]
    command = ["gdb-multiarch", "-nx", "-batch", elf, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return done.stdout + done.stderr
