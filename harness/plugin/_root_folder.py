"""Keeps `--lab /elsewhere/lab.toml` from changing which project pytest runs.

pytest picks its root folder and settings before it knows a plugin's options, and takes their values
for paths to tests. Test names, and with them seeds and baselines, would change too. The form
`--lab=FILE` is safe, so the command is started again in that form.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Generator, Sequence
from pathlib import Path

import pytest

_TAKING_PATHS = ("--lab", "--results", "--baseline", "--board")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    given = list(early_config.invocation_params.args)
    # A program that calls pytest.main() with arguments of its own must not be started again.
    if given == sys.argv[1:] and (safe := _with_values_joined(given)) != given:
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1 : -len(given)], *safe])
    return (yield)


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
