"""A command line, read for what argparse drops."""

from __future__ import annotations

from collections.abc import Iterable


def split_option(option: str, arguments: Iterable[str]) -> tuple[list[str], list[str]]:
    """Splits arguments into the different values that `option` is given, and all the others."""
    values, others = [], []
    for argument in (given := iter(arguments)):
        if argument == "--":
            others += [argument, *given]
        elif argument.startswith(f"{option}="):
            values.append(argument.partition("=")[2])
        elif argument == option and (value := next(given, None)) is not None:
            values.append(value)
        else:
            others.append(argument)
    return list(dict.fromkeys(values)), others
