"""Finds the fixtures, options, commands and exports that the reference describes."""

import argparse
import importlib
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
