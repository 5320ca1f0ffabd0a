"""Measurements saved as they come, so that a kill loses none."""

from __future__ import annotations

import uuid
from pathlib import Path

from harness.bench._json import to_json
from harness.bench._measurement import Measurement
from harness.errors import BenchFault

_NAME = "unfinished-{}.jsonl"


class Journal:
    """A new file in that folder, with a `bench.json` of one measurement on each line."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / _NAME.format(uuid.uuid4().hex[:12])

    def add(self, measurement: Measurement) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.write(to_json([measurement], indent=None))
        except OSError as error:
            raise BenchFault(
                f"{self._path.parent} cannot be written: {error.strerror}.",
                hint="Free some disk space, or choose a folder that you can write to.",
            ) from error

    def discard(self) -> None:
        """Call it once the measurements are in their lasting files."""
        self._path.unlink(missing_ok=True)


def results_file(folder: Path) -> Path | None:
    """Its `bench.json`, or else what the last benchmark that was killed has left there."""
    if (whole := folder / "bench.json").exists():
        return whole
    return max(folder.glob(_NAME.format("*")), key=lambda path: path.stat().st_mtime, default=None)
