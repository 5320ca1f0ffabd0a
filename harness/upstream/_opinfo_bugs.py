"""The samples of OpInfo that are known to fail, from opinfo_bugs.toml."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from harness.errors import Cause
from harness.lab import Bench

_FILE = Path(__file__).with_name("opinfo_bugs.toml")


@dataclass(frozen=True)
class KnownBug:
    name: str
    cause: Mapping[str, Any]
    samples: Mapping[str, list[int]]
    """Their numbers, by OpInfo's entry."""
    only_on_host: bool = False

    def explains(self, cause: Cause) -> bool:
        return self.cause.items() <= cause.known().items()


@cache
def _listed() -> dict[str, Any]:
    return tomllib.loads(_FILE.read_text())


def known_bugs(entry: str, bench: Bench) -> dict[int, KnownBug]:
    """By the number of the sample."""
    bugs = (KnownBug(name, **fields) for name, fields in _listed()["bugs"].items())
    here = (bug for bug in bugs if bench.type.cpu == "host" or not bug.only_on_host)
    return {number: bug for bug in here for number in bug.samples.get(entry, ())}


def must_fail(flow: str, dtype: str) -> bool:
    """Whether this is how the bugs were found, so that a listed sample that passes is news."""
    releases = _listed()["found_with"].items()
    is_same = all(version(name).split(".")[:2] == known.split(".") for name, known in releases)
    return is_same and (flow, dtype) == ("float", "float32")
