"""Writes docs/reference.md from the code's own help texts and docstrings."""

import inspect
from dataclasses import MISSING
from pathlib import Path

from harness._options import declared
from harness.plugin._bench_call import BenchArguments
from harness.plugin._calls import CheckArguments, EvaluateArguments
from harness.program import ModelAndInputs
from tests.support import interface

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"

_FOR_USERS = ("flows", "program", "run", "verdict", "evaluate", "size", "export", "bench")
_INTRODUCTION = """\
# Reference

This page is made from the code. `pytest --help` and `et-hil COMMAND --help` say the same.
"""


def _table(header, rows):
    def line(*cells):
        return "| " + " | ".join(" ".join(c.split()).replace("|", "\\|") for c in cells) + " |"

    return "\n".join([line(*header), "|---|---|", *(line(f"`{a}`", b) for a, b in rows), ""])


def _summary(value):
    text = vars(value).get("__doc__") if inspect.isclass(value) else value.__doc__
    is_made_up = not text or text.startswith(f"{value.__name__}(")
    return "" if is_made_up else inspect.cleandoc(text).split("\n\n")[0]


def _pytest_sections():
    fixtures = [(name, _summary(each)) for name, each in interface.fixtures().items()]
    options = [
        (f"{flag} {takes}".strip(), text) for flag, takes, text in interface.pytest_options()
    ]
    yield "## Fixtures\n\n" + _table(("Fixture", "Gives"), fixtures)
    yield from _keyword_sections()
    yield "## pytest's options\n\n" + _table(("Option", "Does"), options)


def _keyword_sections():
    common = {each.name: each for each in declared(ModelAndInputs)}
    for title, options in (
        ("A model, in every fixture and command", ModelAndInputs),
        ("Also in `check_model`", CheckArguments),
        ("Also in `bench`", BenchArguments),
        ("Also in `evaluate`", EvaluateArguments),
    ):
        rows = [
            (f"{each.name}: {each.type}{_default(each.default)}", each.metadata["help"])
            for each in declared(options)
            if options is ModelAndInputs or common.get(each.name) is not each
        ]
        rows.sort(key=lambda row: not row[0].startswith(("model:", "inputs:", "data:")))
        yield f"### {title}\n\n" + _table(("Keyword", "Is"), rows)


def _default(value):
    return "" if value is None or value is MISSING else f" = {value!r}"


def _with_signature(name, value):
    if not inspect.isfunction(value):
        return name
    bare = [
        each.replace(annotation=each.empty) for each in inspect.signature(value).parameters.values()
    ]
    return f"{name}{inspect.Signature(bare)}"


def _command_sections():
    yield "## Commands\n\nEach exits with 0, 1 for a model failure, or 2 for a bench fault.\n"
    for name, (text, actions) in interface.commands().items():
        rows = []
        for action in actions:
            value = "" if action.nargs == 0 else action.metavar or action.dest.upper()
            rows.append((" ".join([*action.option_strings, value]).strip(), action.help or ""))
        summary = text[0].upper() + text[1:]
        yield f"### `et-hil {name}`\n\n{summary}.\n\n" + _table(("Argument", "Is"), rows)


def _python_sections():
    yield "## Python\n"
    for package, values in interface.packages().items():
        described = {
            name: _summary(value)
            for name, value in values.items()
            if package.__name__.partition(".")[2] in ("", *_FOR_USERS)
            and (inspect.isfunction(value) or inspect.isclass(value))
            and _summary(value)
        }
        others = ", ".join(f"`{name}`" for name in values if name not in described)
        parts = [f"### `{package.__name__}`\n", f"{_summary(package)}\n"]
        rows = [(_with_signature(name, values[name]), text) for name, text in described.items()]
        parts += [_table(("Name", "Is or does"), rows)] * bool(described)
        parts += [f"{'Also' if described else 'Exports'}: {others}.\n"] * bool(others)
        yield from parts if values else ()


def page():
    return "\n".join(
        [_INTRODUCTION, *_pytest_sections(), *_command_sections(), *_python_sections()]
    )


if __name__ == "__main__":
    PAGE.write_text(page())
