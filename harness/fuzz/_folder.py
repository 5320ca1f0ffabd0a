"""The folder that a search writes its findings to, each with a test and a script."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from harness._system import OutFolder
from harness._text import json_text, log
from harness.errors import BenchFault, Cause
from harness.fuzz._findings import LATEST, Finding, FindingStatus, FuzzReport, script_beside
from harness.fuzz._test_file import ModelTest
from harness.run import Board

_LONGEST_NAME = 80


class FindingsFolder:
    """A folder that cannot be written is refused at once.

    A later fault is only noted in `fault`, so that it hides no finding.
    """

    def __init__(self, path: str | os.PathLike[str], board: Board) -> None:
        self.path = Path(path).expanduser().absolute()
        self.fault = ""
        self._out, self._footer = OutFolder(self.path), _footer(board)
        self._out.write({})
        self._report: Path | None = None

    def test_for(self, status: FindingStatus, cause: Cause) -> Path:
        """What a finding's test is called, unless that name turns out to be taken."""
        text = (
            cause.summary
            if status in ("new", "known", "unsupported")
            else f"{status} {cause.summary}"
        )
        if cause.kind == "regression":
            text = f"{status} {cause.check or cause.operator}"
        words = re.sub(r"[^a-z0-9]+", "_", text.casefold()).strip("_")
        return self.path / f"test_{words[:_LONGEST_NAME]}.py"

    def write_test(
        self, finding: Finding, test: ModelTest, script: Callable[[], str], *, is_first: bool
    ) -> None:
        """In place of its last one, unless the user has edited that meanwhile."""
        with self._noting_fault():
            names = [each.name for each in (finding.test, *_beside_test(finding.test))]
            if is_first or self._out.users(names):
                finding.test = self._claim(finding.test.stem, "_", ".py", _beside_test)
            files = test.files(finding.test.stem, self._footer)
            files[finding.script.name] = script().encode()
            self._out.write(files, remove=[finding.test.with_suffix(".pt").name])

    def write_report(self, report: FuzzReport) -> None:
        """Under a name of its own, and as the latest run's."""
        with self._noting_fault():
            if not self._report or self._out.users([self._report.name]):
                self._report = self._claim(f"findings-{report.flow}", "-", ".json")
            content = json_text(report.as_json(), indent=1).encode()
            files: Mapping[str, bytes] = dict.fromkeys([self._report.name, LATEST], content)
            for moved in OutFolder(self.path, set_aside=True).write(files):
                log.info("fuzz: the %s that was there is now %s", LATEST, moved)
        report.write_fault = self.fault

    def _claim(
        self,
        stem: str,
        separator: str,
        suffix: str,
        beside: Callable[[Path], Iterable[Path]] = lambda _: (),
    ) -> Path:
        """A new, empty file, whichever other runs ask for the same name."""
        for number in count(1):
            name = stem if number == 1 else f"{stem}{separator}{number}"
            file = self.path / f"{name}{suffix}"
            if not any(map(os.path.lexists, beside(file))):
                with suppress(FileExistsError):
                    file.touch(exist_ok=False)
                    break
        try:
            self._out.write({file.name: b""})
        except BenchFault:
            file.unlink()
            raise
        return file

    @contextmanager
    def _noting_fault(self) -> Iterator[None]:
        try:
            yield
        except BenchFault as error:
            self.fault = error.message
        except OSError as error:
            self.fault = f"{self.path} cannot be written: {error.strerror}."


def _beside_test(test: Path) -> list[Path]:
    return [test.with_suffix(".pt"), script_beside(test)]


def _footer(board: Board) -> str:
    """A test cannot set the options of its board, and may pass without them."""
    used = {
        "--hil-sanitize": board.sanitize,
        "--embed": board.embed,
        "--weights flash": board.weights == "flash",
        "board.placing(cached_pools=True)": board.cached_pools,
    }
    options = [name for name, is_used in used.items() if is_used]
    return f"\n\n# It failed with {' and '.join(options)}.\n" if options else ""
