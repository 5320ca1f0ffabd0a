"""Which tests the user asked for on the command line. Any other that is missing has vanished."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection, Iterable
from itertools import pairwise
from traceback import walk_stack
from typing import TYPE_CHECKING, Any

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
_CHOOSERS = ("keyword", "markexpr", "deselect")
_COMMAND_LINE = pytest.StashKey[tuple[dict[str, Any], list[str]]]()


def selection_of(config: pytest.Config, deselected: Collection[str]) -> Selection:
    from harness.record import Selection

    def in_project(path: str) -> str:
        file, separator, test = path.partition("::")
        whole = (config.invocation_params.dir / file).resolve()
        return printable(os.path.relpath(whole, config.rootpath.resolve()) + separator + test)

    typed, foreign = _command_line(config)
    choosers = [f"{name}={typed[name]}" for name in _CHOOSERS if typed.get(name)]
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
        narrowed=bool(deselected),
        ignored_patterns=tuple(sorted(map(in_project, typed["ignore_glob"] or ()))),
        options=tuple(map(printable, (*choosers, *foreign))),
    )


def left_out_by_user(config: pytest.Config, items: Iterable[pytest.Item]) -> list[str]:
    """Those of the tests being deselected for which the command line is the reason."""
    typed, foreign = _command_line(config)
    names = [item.nodeid for item in items]
    # pytest does not say who deselects a test, but its own functions are on the stack then.
    callers = {
        (frame.f_globals.get("__name__"), frame.f_code.co_name) for frame, _ in walk_stack(None)
    }
    if ("_pytest.main", "pytest_collection_modifyitems") in callers:
        return [name for name in names if name.startswith(tuple(typed["deselect"] or ()))]
    if ("_pytest.mark", "deselect_by_keyword") in callers:
        return names if typed["keyword"] else []
    if ("_pytest.mark", "deselect_by_mark") in callers:
        return names if typed["markexpr"] else []
    return names if foreign else []


def _command_line(config: pytest.Config) -> tuple[dict[str, Any], list[str]]:
    """Its options by name, and the words of those of the project and of other plugins."""
    if _COMMAND_LINE not in config.stash:
        arguments = shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
        arguments += map(str, config.invocation_params.args)
        # pytest has no public way to tell the command line from `addopts`.
        parser = config._parser
        groups = map(parser.getgroup, _KNOWN_GROUPS)
        known = {name for group in groups for option in group.options for name in option.names()}
        foreign = []
        for word, following in pairwise([*arguments, "--"]):
            if word.startswith("--") and word.partition("=")[0] not in {*known, "--"}:
                foreign += [word] if following.startswith("-") else [word, following]
        config.stash[_COMMAND_LINE] = vars(parser.parse_known_args(arguments)), foreign
    return config.stash[_COMMAND_LINE]
