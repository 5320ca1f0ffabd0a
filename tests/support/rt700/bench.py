"""The Unicorn chip as a lab file would list a real board."""

from contextlib import contextmanager

from harness.image._supplier import ImageSupplier
from harness.lab import load_lab
from tests.support.rt700.chip import Chip
from tests.support.rt700.debug_port import debug_port


@contextmanager
def rehearsal(folder, more="", *, flashed=True):
    """Yields the chip and its lab file. With `flashed`, it already holds the right image."""
    chip = Chip()
    lab = folder / "lab.toml"
    with debug_port(chip, folder / "probe") as probe:
        # The emulated chip is many times slower than the real one.
        slow = "timeouts = { reply = 5, boot = 60, run = 600 }"
        lab.write_text(
            f'[boards.rt700]\nprobe = "{probe}"\nport = "{chip.line.port}"\n{slow}\n{more}'
        )
        if flashed:
            image = ImageSupplier(load_lab(lab).benches("rt700")[0]).shared(frozenset())
            chip.cpu.mem_write(image.address, image.content)
        with chip:
            yield chip, lab
