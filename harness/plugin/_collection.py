"""Keeps pytest from collecting the tests that the harness leaves in a results folder."""

from __future__ import annotations

from pathlib import Path

import pytest

from harness.plugin._recorder import results_folder

_DEFAULT_FOLDER = "hil-results"
# A results folder may be one of the user's, with tests of theirs. The harness writes only this
# many levels below each of these subfolders, as in fuzz/BOARD/TEST.
_OWN_FOLDERS = {"failures": 1, "bench": 2, "fuzz": 2}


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
