"""Which tests the user asked for on the command line. Any other that is missing has vanished."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection
from typing import TYPE_CHECKING

import pytest

from harness._text import printable
from harness.plugin._options import chosen_flows

if TYPE_CHECKING:
    from harness.record import Selection

# Any option outside these may be a project's or a plugin's own way to choose tests.
_KNOWN_GROUPS = (
    *("general", "collect", "debugconfig", "logging", "pytest-warnings", "terminal reporting"),
    *("xdist", "executorch-hil"),
)


def selection_of(config: pytest.Config, deselected: Collection[str]) -> Selection:
    from harness.record import Selection

    def in_project(path: str) -> str:
        file, separator, test = path.partition("::")
        whole = (config.invocation_params.dir / file).resolve()
        return printable(os.path.relpath(whole, config.rootpath.resolve()) + separator + test)

    arguments = shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
    arguments += map(str, config.invocation_params.args)
    # pytest has no public way to tell the command line from `addopts`.
    parser = config._parser
    typed = vars(parser.parse_known_args(arguments))
    groups = map(parser.getgroup, _KNOWN_GROUPS)
    known = {name for group in groups for option in group.options for name in option.names()}
    options = {each.partition("=")[0] for each in arguments if each.startswith("--")} - {"--"}
    chooses = options - known or any(map(typed.get, ("keyword", "markexpr", "deselect")))

    paths = typed["file_or_dir"] or ["."]
    if config.args_source == pytest.Config.ArgsSource.TESTPATHS:
        paths = [str(config.rootpath)]
    # These drop tests without a word to other plugins.
    if any(map(typed.get, ("lf", "stepwise", "stepwise_skip", "stepwise_reset"))):
        paths = []
    return Selection(
        tuple(map(in_project, paths)),
        tuple(sorted(map(in_project, typed["ignore"] or ()))),
        chosen_flows(config) if typed["hil_flow"] else (),
        narrowed=bool(deselected and chooses),
        ignored_patterns=tuple(sorted(map(in_project, typed["ignore_glob"] or ()))),
    )
