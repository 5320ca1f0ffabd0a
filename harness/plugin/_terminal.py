"""Shows long steps while a test runs, past pytest's capture."""

from __future__ import annotations

import logging
import shutil
import sys
from contextlib import nullcontext

import pytest

_ERASE_TO_END_OF_LINE = "\x1b[K"
_PASSING = ("compile", "upload", "read", "calibrate", "check", "study")


class ProgressDisplay(logging.Handler):
    """On a terminal the frequent steps appear beside the dots, and vanish again."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__()
        self._plugins = config.pluginmanager
        self._worker = getattr(config, "workerinput", {}).get("workerid")
        self._is_showing = False

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        reporter = self._plugins.get_plugin("terminalreporter")
        capture = self._plugins.get_plugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            if self._worker:
                if not text.startswith(_PASSING):
                    print(f"[{self._worker}] {text}", file=sys.stderr, flush=True)
            elif reporter and reporter.isatty and text.startswith(_PASSING):
                writer = reporter._tw
                room = shutil.get_terminal_size().columns - writer.width_of_current_line - 2
                if shown := f" {text}"[: max(0, room)]:
                    sys.stdout.write(f"{_ERASE_TO_END_OF_LINE}{shown}\x1b[{len(shown)}D")
                    sys.stdout.flush()
                    self._is_showing = True
            elif reporter:
                self._erase()
                reporter.write_line(text)
                reporter.flush()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self) -> None:
        self._erase()

    def _erase(self) -> None:
        if self._is_showing:
            sys.stdout.write(_ERASE_TO_END_OF_LINE)
            sys.stdout.flush()
            self._is_showing = False
