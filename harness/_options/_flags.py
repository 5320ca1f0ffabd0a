"""Declared options as the flags of a command."""

from __future__ import annotations

import argparse
from collections.abc import Container
from typing import Any

from harness._options._declared import declared


def add_flags(parser: argparse.ArgumentParser, options: Any, but: Container[str] = ()) -> None:
    for each in declared(options):
        if (flag := each.metadata["flag"]) is None or each.name in but:
            continue
        name = f"--{'no-' if flag.switches_off else ''}{each.name.replace('_', '-')}"
        how: dict[str, Any] = {"action": "store_const", "const": not flag.switches_off}
        if flag.metavar:
            action = "append" if flag.repeats else "store"
            how = {"action": action, "metavar": flag.metavar, "type": flag.parse}
        parser.add_argument(name, dest=each.name, help=each.metadata["help"], **how)


def from_flags(args: argparse.Namespace, options: Any, but: Container[str] = ()) -> dict[str, Any]:
    """The keywords that the command line gave."""
    names = (each.name for each in declared(options) if each.metadata["flag"])
    values = {name: getattr(args, name) for name in names if name not in but}
    return {name: value for name, value in values.items() if value is not None}
