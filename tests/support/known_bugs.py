"""Turns tests/suites/known_bugs.toml into strict expected failures."""

import re
import tomllib
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from harness import ModelFailure, Unsupported
from harness.flows import built_in_flows
from harness.image import Install

FILE = Path(__file__).parents[1] / "suites" / "known_bugs.toml"
UNSUPPORTED = "unsupported: "

_REQUIRED = {"executorch", "tests"}
_DESCRIPTIONS = ({"known_bug"}, {"reason", "message"})
KNOWN = {bug.name: bug for flow in built_in_flows() for bug in flow.backend.known_bugs}
_OPTIONAL = {"runtime", "mended_in_runtime"}
_RUNTIMES = {"any", "host", "cortex-m"}


@cache
def entries(path=FILE):
    """Each is (is it unsupported rather than a bug, its table)."""
    tables = tomllib.loads(path.read_text())
    found = [(kind != "bug", e) for kind in ("bug", "unsupported") for e in tables.get(kind, [])]
    for _, entry in found:
        has_keys = set(entry) - _OPTIONAL in [_REQUIRED | each for each in _DESCRIPTIONS]
        if not has_keys or entry.get("runtime", "any") not in _RUNTIMES:
            raise pytest.UsageError(
                f"In {path}, an entry needs {sorted(_REQUIRED)}, and either known_bug or a reason "
                f"and a message. It may have {sorted(_OPTIONAL)}. "
                f"A runtime is one of {sorted(_RUNTIMES)}. This one does not: {entry}"
            )
    return found


def mark_for(test, bench, path=FILE):
    """The mark passes only the failure that the entry describes, and fails a test that passes."""
    runtime = "cortex-m" if bench.type.cpu.startswith("cortex-m") else "host"
    for unsupported, entry in entries(path):
        if (
            entry.get("runtime", "any") in ("any", runtime)
            and any(_matches(test, pattern) for pattern in entry["tests"])
            and SpecifierSet(entry["executorch"]).contains(_executorch(), prereleases=True)
            and not _is_mended(entry, bench)
        ):
            kind = Unsupported if unsupported else ModelFailure
            name = entry.get("known_bug")
            reason = KNOWN[name].text if name else " ".join(entry["reason"].split())
            return pytest.mark.xfail(
                reason=(UNSUPPORTED if unsupported else "") + reason,
                raises=pytest.RaisesExc(
                    kind,
                    match=entry.get("message"),
                    check=lambda error, name=name: name in (None, error.cause.known_bug),
                ),
                strict=True,
            )
    return None


def _is_mended(entry, bench):
    """A kernel's bug goes with the board's runtime, which need not be of the exporter's release."""
    release = "mended_in_runtime" in entry and re.match(r"\d+\.\d+", Install(bench).version)
    return release and Version(release[0]) >= Version(entry["mended_in_runtime"])


@cache
def _executorch():
    # A source build or a nightly counts as the release that it leads to.
    return Version(version("executorch")).base_version


def _matches(test, pattern):
    # Not fnmatch: test names are full of brackets.
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), test)
