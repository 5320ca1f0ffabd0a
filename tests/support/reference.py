"""Writes docs/reference.md from the code's own help texts, signatures and docstrings."""

import inspect
from collections import defaultdict
from dataclasses import MISSING

from harness._options import declared
from harness.fuzz import FuzzOptions
from harness.plugin._calls import CheckArguments, EvaluateArguments
from harness.plugin._sweep_calls import BenchArguments
from harness.program import ModelAndInputs
from tests.support import interface, library_reference
from tests.support.manual import table
from tests.support.projects import CHECKOUT

PAGE = CHECKOUT / "docs" / "reference.md"

_FEWEST_COMMANDS_TO_SHARE = 3
_INTRODUCTION = """\
# Reference

[Fixtures](#fixtures), [pytest's options](#pytests-options), [commands](#commands) and
[the library](#python). This page is made from the code.
"""


def _pytest_sections():
    fixtures = [(name, inspect.cleandoc(f.__doc__)) for name, f in interface.fixtures().items()]
    options = [
        (f"{flag} {takes}".strip(), text) for flag, takes, text in interface.pytest_options()
    ]
    yield "## Fixtures\n\n" + table(("Fixture", "Gives"), fixtures)
    yield from _keyword_sections()
    yield "## pytest's options\n\n" + table(("Option", "Does"), options)


def _keyword_sections():
    yield "### Keywords of `check_model`\n\n" + _keyword_table(declared(CheckArguments))
    described = declared(CheckArguments)
    for fixture, options in (
        ("compile_model", ModelAndInputs),
        ("bench", BenchArguments),
        ("evaluate", EvaluateArguments),
        ("fuzz", FuzzOptions),
    ):
        shared = ", ".join(f"`{each.name}`" for each in declared(options) if each in described)
        yield f"### Keywords of `{fixture}`\n"
        if own := [each for each in declared(options) if each not in described]:
            yield _keyword_table(own)
        yield f"As for `check_model`: {shared}.\n"


def _keyword_table(fields):
    def row(each):
        default = "" if each.default is None or each.default is MISSING else f" = {each.default!r}"
        return f"{each.name}: {each.type}{default}", each.metadata["help"]

    in_order = sorted(fields, key=lambda each: each.name not in ("model", "inputs", "data"))
    return table(("Keyword", "Is"), map(row, in_order))


def _argument_row(action):
    value = action.metavar or "|".join(action.choices or [action.dest.upper()])
    return " ".join([*action.option_strings, *[value] * (action.nargs != 0)]), action.help


def _command_sections():
    commands, takers = interface.commands(), defaultdict(list)
    for name, (_, actions) in commands.items():
        for action in actions:
            takers[_argument_row(action)].append(name)
    shared = {
        row: names
        for row, names in takers.items()
        if len(names) >= _FEWEST_COMMANDS_TO_SHARE and row[0].startswith("--")
    }
    yield "## Commands\n"
    yield "Each exits with 0, 1 for a model failure, or 2 for a bench fault or a wrong argument.\n"
    for name, (text, actions) in commands.items():
        rows = list(map(_argument_row, actions))
        own = table(("Argument", "Is"), [row for row in rows if row not in shared])
        yield f"### `et-hil {name}`\n\n{text[0].upper()}{text[1:]}.\n\n{own}"
        if any(row in shared for row in rows):
            yield "It also takes [shared options](#shared-options).\n"
    rows = [(*row, ", ".join(names)) for row, names in shared.items()]
    yield "### Shared options\n\n" + table(("Option", "Is", "Commands"), rows)


def page():
    return "\n".join(
        [_INTRODUCTION, *_pytest_sections(), *_command_sections(), *library_reference.sections()]
    )


if __name__ == "__main__":
    PAGE.write_text(page())
