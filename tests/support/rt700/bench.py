"""The model of the chip as a lab file would list a real board."""

from contextlib import contextmanager

from harness.image._supplier import ImageSupplier
from harness.lab import load_lab
from tests.support.rt700.chip import Chip
from tests.support.rt700.debug_port import probe_for

# The emulated chip is many times slower than the real one.
_PATIENT = "timeouts = { reply = 5, boot = 60, run = 600 }"


@contextmanager
def rehearsal(folder, more="", *, flashed=True, **chip_options):
    """Yields the chip and its lab file. With `flashed`, it already holds the right image."""
    chip = Chip(**chip_options)
    lab = folder / "lab.toml"
    with probe_for(chip) as probe:
        timeouts = "" if "timeouts" in more else _PATIENT
        lab.write_text(
            f'[boards.rt700]\nprobe = "{probe}"\nport = "{chip.line.port}"\n{timeouts}\n{more}'
        )
        if flashed:
            image = ImageSupplier(load_lab(lab).benches("rt700")[0]).shared(frozenset())
            chip.cpu.mem_write(image.address, image.content)
        with chip:
            yield chip, lab
