"""The real GDB, in batch mode."""

import subprocess


def run_gdb(elf, port, *commands):
    """Attaches, gives the commands and leaves. Returns what it printed."""
    attach = f"target extended-remote localhost:{port}"
    arguments = [part for command in (attach, *commands) for part in ("-ex", command)]
    command = ["gdb-multiarch", "-nx", "-batch", elf, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return done.stdout + done.stderr
