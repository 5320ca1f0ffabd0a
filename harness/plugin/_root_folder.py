"""Keeps `--lab /elsewhere/lab.toml` from changing which project pytest runs.

pytest picks its root folder and settings before it knows a plugin's options, and takes their values
for paths to tests. Test names, and with them seeds and baselines, would change too. The form
`--lab=FILE` is safe, so the arguments are read again in that form, before a conftest.py is loaded.
"""

from __future__ import annotations

import os
from collections.abc import Generator, Sequence
from pathlib import Path

import pytest

_TAKING_PATHS = ("--lab", "--results", "--baseline", "--board")
_SAFE_ARGUMENTS = pytest.StashKey[list[str]]()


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
