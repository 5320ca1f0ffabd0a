"""Lists a release's public names, arguments and flags, one a line, so that two can be compared."""

import argparse
import dataclasses
import importlib
import inspect
from pathlib import Path

import harness.cli
import harness.plugin


class _Options(list):
    """Takes the place of pytest's parser."""

    def getgroup(self, *_):
        return self

    def addini(self, *_, **__):
        pass

    def addoption(self, name, *, help, metavar="", choices=(), **_):
        self.append((name, metavar or "|".join(choices), help))


def pytest_options():
    """Each is a flag, what it takes, and its help."""
    options = _Options()
    for module in map(importlib.import_module, harness.plugin.pytest_plugins):
        if hasattr(module, "pytest_addoption"):
            module.pytest_addoption(options)
    return options


def fixtures():
    modules = map(importlib.import_module, harness.plugin.pytest_plugins)
    values = [value for module in modules for value in vars(module).values()]
    found = [value for value in values if type(value).__name__ == "FixtureFunctionDefinition"]
    return {each.name: each for each in found if not each.name.startswith("_")}


def commands():
    """By name, each command's help and arguments."""
    found = {}
    for name in harness.cli._COMMANDS:
        module, parser = importlib.import_module(f"harness.cli._{name}"), argparse.ArgumentParser()
        module.add_arguments(parser)
        found[name] = module.HELP, parser._actions[1:]
    return found


def packages():
    """Each with what it exports."""
    folders = sorted(
        path.parent.name for path in Path(harness.__file__).parent.glob("[!_]*/__init__.py")
    )
    modules = map(importlib.import_module, ["harness", *(f"harness.{name}" for name in folders)])
    return {m: {name: getattr(m, name) for name in getattr(m, "__all__", ())} for m in modules}


def _of_callable(name, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if not each.name.startswith("_") and each.name != "self":
            place = f" at {position}" * (each.kind == each.POSITIONAL_OR_KEYWORD)
            yield f"{name}({each.name}){place}"
            yield from [f"{name}({each.name}) is optional"] * (each.default is not each.empty)


def _of_value(name, value):
    yield name
    if inspect.isfunction(inspect.unwrap(value)) or (
        inspect.isclass(value) and "harness" in value.__module__
    ):
        yield from _of_callable(name, value.__init__ if inspect.isclass(value) else value)
    if inspect.isclass(value) and "harness" in value.__module__:
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        for member in sorted({*dir(value), *(each.name for each in fields)} - {*dir(Exception)}):
            if not member.startswith("_"):
                yield from _of_value(f"{name}.{member}", getattr(value, member, None))


def lines():
    yield from (f"pytest {flag}" for flag, _, _ in pytest_options())
    yield from (f"fixture {name}" for name in fixtures())
    for name, (_, actions) in commands().items():
        yield from (f"et-hil {name} {' '.join(a.option_strings) or a.dest}" for a in actions)
    for package, exports in packages().items():
        for name, value in exports.items():
            yield from _of_value(f"{package.__name__}.{name}", value)


if __name__ == "__main__":
    print(*lines(), sep="\n")
