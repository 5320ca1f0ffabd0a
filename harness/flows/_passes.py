"""A user's passes, and their places among a backend's own."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from harness.errors import ModelFailure


class Placed:
    """Passes with a place beside one of the backend's own, which is given by name or class."""

    def __init__(self, target: str | type, *passes: Any) -> None:
        self.target = target if isinstance(target, str) else pass_name(target)
        self.passes = passes

    def __repr__(self) -> str:
        names = ", ".join([repr(self.target), *map(pass_name, self.passes)])
        return f"{type(self).__name__}({names})"


class Before(Placed):
    """`Before("AtenToCortexMPass", MyPass)` runs yours just before that pass of the backend."""


class After(Placed):
    """Runs yours just after that pass of the backend."""


class Instead(Placed):
    """Runs yours in place of that pass of the backend. With none of yours, it is left out."""


def pass_name(given: Any) -> str:
    """Returns the name by which messages, `Before`, `After` and `Instead` know a pass."""
    own = inspect.unwrap(given)
    return str(getattr(own, "__name__", type(own).__name__))


def arranged(own: Iterable[Any], passes: Sequence[Any], fit: Callable[[Any], Any]) -> list[Any]:
    """Returns a backend's list of passes with the user's placed passes among them.

    `fit` converts a user's pass to the form that the list holds.
    """
    result = []
    for each in own:
        near = [p for p in passes if isinstance(p, Placed) and p.target == pass_name(each)]

        def placed(kind: type[Placed], near: list[Placed] = near) -> list[Any]:
            return [fit(given) for p in near if isinstance(p, kind) for given in p.passes]

        is_replaced = any(isinstance(p, Instead) for p in near)
        result += [*placed(Before), *(placed(Instead) if is_replaced else [each]), *placed(After)]
    return result


def made_pass(given: Any, flow: str, **offered: Any) -> Any:
    """Returns a user's pass, ready to run and watched for changes.

    A class is instantiated with those of `offered` that its constructor names, as backends do with
    their own passes.
    """
    from harness.flows._watched_pass import watched

    if isinstance(given, type):
        signature = inspect.signature(given)
        asked = {name: value for name, value in offered.items() if name in signature.parameters}
        try:
            signature.bind(**asked)
        except TypeError as error:
            raise ModelFailure(
                f"The pass {given.__name__} of the flow {flow} cannot be made: {error}. In that "
                f"place a pass is given {' and '.join(offered) or 'no argument'}.",
                hint="Give an instance of it.",
            ).because(culprit="flow", wrong_pass=given.__name__) from None
        given = given(**asked)
    return watched(given, (flow, pass_name(given)), offered.get("exported_program"))
