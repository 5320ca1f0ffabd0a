"""Turns tests/suites/known_bugs.toml into strict expected failures."""

import re
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from harness import BenchFault, ModelFailure, Unsupported
from harness._system import read_toml
from harness.flows import built_in_flows
from harness.image import Install

FILE = Path(__file__).parents[1] / "suites" / "known_bugs.toml"
UNSUPPORTED = "unsupported: "

KNOWN = {bug.name: bug for flow in built_in_flows() for bug in flow.backend.known_bugs}
_KINDS = ("bug", "unsupported")
_KEYS = ("executorch", "tests", "known_bug", "reason", "message", "runtime", "mended_in_runtime")
_RUNTIMES = ("any", "host", "cortex-m")


@cache
def entries(path=FILE):
    """Each is (is it unsupported rather than a bug, its table)."""
    try:
        top = read_toml(path, _KINDS, version=1)
        return [(k != "bug", _entry(each)) for k in _KINDS for each in top.tables(k, _KEYS)]
    except BenchFault as error:
        raise pytest.UsageError(str(error)) from error


def _entry(table):
    entry = {"tests": table.texts("tests"), "runtime": table.choice("runtime", _RUNTIMES, "any")}
    if not entry["tests"]:
        raise table.error("tests", "names no test", "List the tests that fail.")
    if "known_bug" not in table:
        entry["reason"] = table.text("reason")
        entry["message"] = _parsed(table, "message", re.compile)
    elif "reason" in table or "message" in table:
        raise table.error("known_bug", "stands for a reason and a message", "Remove those.")
    else:
        entry["known_bug"] = table.choice("known_bug", KNOWN)
    entry["executorch"] = _parsed(table, "executorch", SpecifierSet)
    if "mended_in_runtime" in table:
        entry["mended_in_runtime"] = _parsed(table, "mended_in_runtime", Version)
    return entry


def _parsed(table, key, parse):
    """An empty pattern or specifier would match everything."""
    try:
        if not (text := table.text(key)):
            raise ValueError("it is empty")
        return parse(text)
    except (ValueError, re.error) as error:
        raise table.error(key, f"cannot be used: {error}", "Correct it.") from error


def mark_for(test, bench, path=FILE):
    """The mark passes only the failure that the entry describes, and fails a test that passes."""
    runtime = "cortex-m" if bench.type.cpu.startswith("cortex-m") else "host"
    for unsupported, entry in entries(path):
        if (
            entry["runtime"] in ("any", runtime)
            and any(_matches(test, pattern) for pattern in entry["tests"])
            and entry["executorch"].contains(_executorch(), prereleases=True)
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
    return release and Version(release[0]) >= entry["mended_in_runtime"]


@cache
def _executorch():
    # A source build or a nightly counts as the release that it leads to.
    return Version(version("executorch")).base_version


def _matches(test, pattern):
    # Not fnmatch: test names are full of brackets.
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), test)
