"""Which project pytest runs, which folders it collects, and which tests the user asked for."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection, Generator, Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from traceback import walk_stack
from typing import TYPE_CHECKING, Any

import pytest

from harness._text import printable
from harness.plugin._session import chosen_flows, results_folder

if TYPE_CHECKING:
    from harness.record import Selection

_TAKING_PATHS = ("--lab", "--results", "--baseline", "--board")
_SAFE_ARGUMENTS = pytest.StashKey[list[str]]()
_DEFAULT_FOLDER = "hil-results"
# A results folder may be one of the user's, with tests of theirs. The harness writes only this
# many levels below each of these subfolders, as in fuzz/BOARD/TEST.
_OWN_FOLDERS = {"failures": 1, "bench": 2, "fuzz": 2}
# Any option outside these may be a project's or a plugin's own way to choose tests.
_KNOWN_GROUPS = (
    *("general", "collect", "debugconfig", "logging", "pytest-warnings", "terminal reporting"),
    *("xdist", "executorch-hil"),
)
_CHOOSERS = ("keyword", "markexpr", "deselect")
_COMMAND_LINE = pytest.StashKey[tuple[dict[str, Any], list[str]]]()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, args: list[str]
) -> Generator[None, None, None]:
    given = list(map(str, early_config.invocation_params.args))
    if (safe := _with_values_joined(given)) != given:
        early_config.stash[_SAFE_ARGUMENTS] = safe
        early_config.known_args_namespace.noconftest = True
        args.clear()
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    if _SAFE_ARGUMENTS not in config.stash:
        return None
    if capture := config.pluginmanager.get_plugin("capturemanager"):
        capture.stop_global_capturing()
    return pytest.main(config.stash[_SAFE_ARGUMENTS], config.invocation_params.plugins)


def _with_values_joined(arguments: Sequence[str]) -> list[str]:
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1] in _TAKING_PATHS and _is_elsewhere(argument):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def _is_elsewhere(text: str) -> bool:
    # Not Path.exists, which raises on a name that is too long.
    exists = os.path.exists(text)  # noqa: PTH110
    return exists and not Path(text).resolve().is_relative_to(Path.cwd())


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """pytest does not ask about a path that the command line names, nor about those above it."""
    if not collection_path.is_dir():
        return None
    if collection_path.name == _DEFAULT_FOLDER:
        return True
    for depth, folder in enumerate(collection_path.parents, 1):
        if _OWN_FOLDERS.get(folder.name) == depth and _holds_results(folder.parent, config):
            return None if _is_asked_for(folder, config) else True
    return None


def _holds_results(folder: Path, config: pytest.Config) -> bool:
    from harness.record import History

    return folder.resolve() == results_folder(config).resolve() or History.exists(folder)


def _is_asked_for(folder: Path, config: pytest.Config) -> bool:
    """Whether the command line names it, or something in it."""
    if folder.parent.name == _DEFAULT_FOLDER:
        return True  # pytest would not have got into it otherwise.
    here = config.invocation_params.dir
    named = ((here / each.partition("::")[0]).resolve() for each in config.args)
    return any(path.is_relative_to(folder.resolve()) for path in named)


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
    """The names of the deselected tests for which the command line is the reason."""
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
    """The command line's options by name, and the words of the project's and other plugins'."""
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
