"""The image for a program. Its kernel set grows and is remembered, so that flashing is rare."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from harness._system import cache_folder, cache_root, exclusive, is_bypassed, write_atomically
from harness.errors import ModelFailure
from harness.image._build import build_image, toolchain_key
from harness.image._image import Image, digest
from harness.image._install import Install
from harness.image._project import base_kernels
from harness.image._workspace import BuildFailed
from harness.lab import Bench
from harness.program import Program

# A run that keeps meeting new operators is a sweep: one large image then beats many flashes.
_GROWTHS_BEFORE_ALL = 3


class ImageSupplier:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._file = cache_folder("kernels") / f"{toolchain_key(bench)}.json"
        # Another file only if the cache cannot be written. Its images can still be used.
        self._cached_file = cache_root() / "kernels" / self._file.name
        self._install = Install(bench) if bench.runtime else None
        self._latest: Image | None = None
        self._growths_before_all = _GROWTHS_BEFORE_ALL

    def table_entries(self, program: Program) -> frozenset[str]:
        """Returns the kernels to link for the program. Raises `Unsupported` if one is missing."""
        return self._install.table_entries(program) if self._install else frozenset()

    def expect(self, operators: Iterable[str]) -> None:
        """Adds to the shared image those of `operators` that the install has a kernel for."""
        if self._install:
            self.shared(self._install.linkable.intersection(operators))

    def expect_sweep(self) -> None:
        """Makes the next image that has to be built link every kernel."""
        self._growths_before_all = 0

    def embedding(self, kernels: frozenset[str], pte: bytes) -> Image:
        """Builds an image as a product would have it, with one program and only its kernels."""
        try:
            return self._build(kernels, pte)
        except BuildFailed as error:
            if not error.overflowed:
                raise
            self._build(frozenset())  # If this fails too, the program is not to blame.
            raise ModelFailure(
                f"The program and its kernels do not fit the flash of {self._bench.type.name}.",
                hint="Run it without --embed.",
                logs=error.logs,
            ).because(kind="does not fit", stage="build") from error

    def smallest(self, kernels: frozenset[str]) -> Image:
        """Builds an image with these kernels and no others."""
        return self._build(kernels)

    def smaller(self, needed: frozenset[str]) -> Iterator[Image]:
        """Yields ever smaller images, for when the shared one leaves too little flash free."""
        assert self._install
        yield self._first_that_builds([needed | base_kernels(self._install.linkable), needed])
        yield self.smallest(needed)

    def shared(self, needed: frozenset[str]) -> Image:
        """Returns the image that every process on this machine would choose for these kernels."""
        if self._install is None or not self._install.is_static:
            return self._build(frozenset())
        remembered = self._remembered()
        if remembered and needed <= remembered:
            return self._first_that_builds([remembered, needed])
        with exclusive(self._file.with_suffix(".lock")):
            remembered = self._remembered()
            fresh = needed | base_kernels(self._install.linkable)
            choices = [fresh | remembered, fresh, needed]
            self._growths_before_all -= bool(remembered)
            if self._growths_before_all <= 0:
                # If that does not fit, it is not tried again soon.
                self._growths_before_all = 100
                choices.insert(0, self._install.linkable)
            image = self._first_that_builds(choices)
            with suppress(OSError):
                write_atomically(self._file, json.dumps(sorted(image.kernels)).encode())
        return image

    def _first_that_builds(self, choices: list[frozenset[str]]) -> Image:
        """Tries each set of kernels in turn, since a larger one may not fit or may not link."""
        *larger, smallest = dict.fromkeys(choices)
        for kernels in larger:
            try:
                return self._build(kernels)
            except BuildFailed as error:
                if not error.overflowed and not error.lacks_symbol:
                    raise
        return self._build(smallest)

    def _remembered(self) -> frozenset[str]:
        for file in [self._file] if is_bypassed() else [self._file, self._cached_file]:
            with suppress(OSError, ValueError, TypeError):
                return frozenset(map(str, json.loads(file.read_bytes())))
        return frozenset()

    def _build(self, kernels: frozenset[str], pte: bytes = b"") -> Image:
        latest = self._latest
        wanted = (kernels, digest(pte) if pte else 0)
        if not (
            latest and (latest.kernels, latest.embedded_digest) == wanted and latest.elf.exists()
        ):
            latest = self._latest = build_image(self._bench, kernels, pte)
        return latest
