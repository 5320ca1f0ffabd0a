"""The model of the chip as a lab file would list a real board."""

import shutil
import tomllib
from contextlib import contextmanager
from pathlib import Path

import tomli_w

from harness.image._build import ImageSupplier
from harness.lab import board_types, load_lab
from tests.support.rt700.chip import Chip
from tests.support.rt700.debug_port import probe_for
from tests.support.rt700.states import STATES

# The emulated chip is many times slower than the real one.
_PATIENT = "timeouts = { reply = 5, boot = 60, run = 600 }"


@contextmanager
def rehearsal(folder, more="", *, state=None, **chip_options):
    """Yields the chip and its lab file. Without one of STATES, it already holds the right image."""
    chip = Chip(**chip_options)
    lab = folder / "lab.toml"
    with probe_for(chip) as probe:
        timeouts = "" if "timeouts" in more else _PATIENT
        lab.write_text(
            f'[boards.rt700]\nprobe = "{probe}"\nport = "{chip.line.port}"\n{timeouts}\n{more}'
        )
        if state:
            STATES[state](chip)
        else:
            image = ImageSupplier(load_lab(lab).benches("rt700")[0]).shared(frozenset())
            chip.cpu.mem_write(image.address, image.content)
        with chip:
            yield chip, lab


def bare_board(folder):
    """A board that needs no SDK: the RT700's flash settings, linker script and chip.cpp, and bare/.

    Returns the lab file's lines for it.
    """
    types = board_types()
    bare = shutil.copytree(Path(__file__).with_name("bare"), folder / "bare-rt700")
    for name in ("chip.cpp", "chip.h", "rt700.ld"):
        shutil.copy(types["rt700"] / name, bare)
    shutil.copy(types["qemu-m33"] / "flash_algorithm.ld", bare)
    real, emulated = (
        tomllib.loads((types[name] / "board.toml").read_text()) for name in ("rt700", "qemu-m33")
    )
    settings = {
        **{key: real[key] for key in ("version", "cpu", "unit", "pools")},
        **{key: emulated[key] for key in ("flows", "needs", "build")},
        "options": {"new_sdk": False},
        "flash": real["flash"] | {"algorithm": emulated["flash"]["algorithm"]},
    }
    (bare / "board.toml").write_text(tomli_w.dumps(settings))
    return f'type = "{bare}"\nruntime = false\n'
