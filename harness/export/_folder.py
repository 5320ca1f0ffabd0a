"""The folder of an exported application, which the user goes on to edit."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from harness._system import LEDGER, OutFolder
from harness.errors import BenchFault
from harness.export._manifest import MANIFEST, exported_for
from harness.image import OVERWRITE_HINT, write_project

_MAIN = "main.cpp"
_FAILURE = "failure.json"
_OF_THE_MODEL = (MANIFEST, "model.pte", "model.h")
_OF_EVERY_PROJECT = (*_OF_THE_MODEL, "CMakeLists.txt", "hil.cmake")
# The earliest exports have no ledger. This one lists the files that all of them share.
_FIRST_LEDGER = Path(__file__).with_name("first_ledger.json")
# In those exports nothing shows whether these files were edited, so they are set aside.
_RENDERED = (
    *_OF_THE_MODEL,
    *("README.md", "application_config.h", "generated/kernels.cpp", "hil.cmake", "vectors.cpp"),
)


def is_exported(folder: Path | str) -> bool:
    """Whether this is plainly a project that `export` wrote, which alone may be built."""
    place = Path(folder).expanduser()
    is_project = all((place / name).is_file() for name in _OF_EVERY_PROJECT)
    return is_project and not os.path.lexists(place / _FAILURE)


class ExportFolder(OutFolder):
    def __init__(self, path: str | os.PathLike[str], *, overwrite: bool) -> None:
        super().__init__(path, set_aside=overwrite)
        self._lacks_ledger = is_exported(self.path) and not (self.path / LEDGER).exists()
        self._is_export = _MAIN in self._ledger()

    def require_room(self) -> None:
        """Raises early, before any compiling, if the export could not be written here."""
        if os.path.lexists(self.path / _FAILURE) or self.path.is_file():
            raise BenchFault(
                f"{self.path} is a {'file' if self.path.is_file() else 'failure folder'}.",
                hint="Give another --out.",
            )
        if not self._is_export:
            self.require_free([_MAIN, "README.md", *_OF_EVERY_PROJECT], OVERWRITE_HINT)
        elif not self._lacks_ledger:
            self.require_free(_OF_THE_MODEL, OVERWRITE_HINT)

    def update(self, files: Mapping[str, bytes], board: str) -> list[str]:
        """Writes the project, and returns notes on what became of the user's files."""
        kept = self._kept(files, board)
        written = {name: content for name, content in files.items() if name not in kept}
        moved = self._set_unproven_aside(written) if self._lacks_ledger else []
        moved += write_project(self, written)
        notes = []
        if kept:
            notes.append(f"Kept your {', '.join(kept)}. The budgets do not count your edits.")
        if moved:
            names = ", ".join(str(each.relative_to(self.path)) for each in moved)
            notes.append(f"What was in the way is now {names}.")
        return notes

    def _kept(self, files: Mapping[str, bytes], board: str) -> list[str]:
        """Returns the user's edited files that stay: main.cpp, and code that this export would
        write exactly as the last one did.
        """
        if not self._is_export:
            return []
        ledger = self._ledger() if exported_for(self.path) == board else {}

        def has_no_news(name: str) -> bool:
            is_code = name not in _OF_THE_MODEL and not name.startswith("vectors")
            return is_code and _checksum(files[name]) in ledger.get(name, ())

        return [name for name in self._edited(files) if name == _MAIN or has_no_news(name)]

    def _edited(self, files: Mapping[str, bytes]) -> list[str]:
        return [
            name for name in self.users(files) if self._checksum(name) != _checksum(files[name])
        ]

    def _set_unproven_aside(self, files: Mapping[str, bytes]) -> list[Path]:
        edited = self._edited(files)
        unproven = [name for name in edited if name in _RENDERED]
        others = (x for x in edited if x not in unproven and not x.startswith("vectors/"))
        self.require_free(others, OVERWRITE_HINT)
        moved = []
        for path in filter(Path.exists, (self.path / name for name in (*unproven, "vectors"))):
            names = (path.with_name(f"{path.name}.orig{number or ''}") for number in count())
            try:
                moved.append(path.rename(next(x for x in names if not os.path.lexists(x))))
            except OSError as error:
                raise BenchFault(
                    f"{path} cannot be renamed: {error.strerror}.",
                    hint="Choose a folder that you can write to.",
                ) from error
        return moved

    def _ledger(self) -> dict[str, list[str]]:
        if not self._lacks_ledger:
            return super()._ledger()
        first = json.loads(_FIRST_LEDGER.read_bytes())
        present = (name for name in first if name == _MAIN or (self.path / name).exists())
        return {name: first[name].split() for name in present}


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
