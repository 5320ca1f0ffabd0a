"""An option is a field of a dataclass. That gives it to fixtures, commands and the reference."""

from __future__ import annotations

import argparse
import inspect
from collections.abc import Callable, Container
from dataclasses import MISSING, Field, dataclass, field, fields
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from harness._text import did_you_mean

_Keywords = ParamSpec("_Keywords")
_Options = TypeVar("_Options")
_Owner = TypeVar("_Owner")
_Value = TypeVar("_Value")
_POSITIONAL = ("model", "inputs", "data")


@dataclass(frozen=True)
class Flag:
    """How a command line gives an option. Without `metavar` it is a switch."""

    metavar: str = ""
    parse: Callable[[str], Any] = str
    repeats: bool = False
    switches_off: bool = False
    is_also_switch: bool = False
    """Whether it may come without its value, and then stands for True."""


def option(default: _Value, help: str, flag: Flag | None = None) -> _Value:
    return field(default=default, metadata={"help": help, "flag": flag})


def declared(options: Any) -> list[Field[Any]]:
    return [each for each in fields(options) if "help" in each.metadata]


def given(options: Any, among: Any) -> dict[str, Any]:
    """The options of the class `among` that differ from their defaults."""
    values = ((each, getattr(options, each.name, each.default)) for each in declared(among))
    return {each.name: value for each, value in values if value is not each.default}


def takes(
    options: Callable[_Keywords, _Options],
) -> Callable[[Callable[[_Options], _Value]], Callable[_Keywords, _Value]]:
    """Has a function of one such dataclass called with its fields. None stands for a default."""
    return lambda function: _taking(options, function, leading=0)


def method_takes(
    options: Callable[_Keywords, _Options],
) -> Callable[
    [Callable[[_Owner, _Options], _Value]], Callable[Concatenate[_Owner, _Keywords], _Value]
]:
    return lambda function: _taking(options, function, leading=1)


def _taking(options: Any, function: Callable[..., Any], leading: int) -> Any:
    own = list(inspect.signature(function).parameters.values())[:leading]
    settable = [each for each in fields(options) if each.init]
    for each in sorted(settable, key=lambda each: each.name not in _POSITIONAL):
        kind = "POSITIONAL_OR_KEYWORD" if each.name in _POSITIONAL else "KEYWORD_ONLY"
        default = inspect.Parameter.empty if each.default is MISSING else each.default
        parameter = inspect.Parameter(each.name, getattr(inspect.Parameter, kind), default=default)
        own.append(parameter.replace(annotation=each.type))
    signature = inspect.signature(function).replace(parameters=own)
    known = [each.name for each in settable]

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        for name in keywords.keys() - known:
            raise TypeError(f"There is no keyword {name!r}. {did_you_mean(name, known)}")
        bound = list(signature.bind(*arguments, **keywords).arguments.items())[leading:]
        values = {name: x for name, x in bound if x is not None or name in _POSITIONAL}
        return function(*arguments[:leading], options(**values))

    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def add_flags(parser: argparse.ArgumentParser, options: Any, but: Container[str] = ()) -> None:
    for each in declared(options):
        if (flag := each.metadata["flag"]) is None or each.name in but:
            continue
        name = f"--{'no-' if flag.switches_off else ''}{each.name.replace('_', '-')}"
        how: dict[str, Any] = {"action": "store_const", "const": not flag.switches_off}
        if flag.metavar:
            action = "append" if flag.repeats else "store"
            how = {"action": action, "metavar": flag.metavar, "type": flag.parse}
            how |= {"nargs": "?", "const": True} if flag.is_also_switch else {}
        parser.add_argument(name, dest=each.name, help=each.metadata["help"], **how)


def from_flags(args: argparse.Namespace, options: Any, but: Container[str] = ()) -> dict[str, Any]:
    """The keywords that the command line gave."""
    names = (each.name for each in declared(options) if each.metadata["flag"])
    values = {name: getattr(args, name) for name in names if name not in but}
    return {name: value for name, value in values.items() if value is not None}
