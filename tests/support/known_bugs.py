"""The suites' expected failures, from the entries of the known bugs and from known_bugs.toml."""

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
from harness.verdict import prove_bug
from tests.support.projects import CHECKOUT

FILE = Path(__file__).parents[1] / "suites" / "known_bugs.toml"
UNSUPPORTED = "unsupported: "
FIXED = "fixed"

KNOWN = {bug.name: bug for flow in built_in_flows() for bug in flow.backend.known_bugs}
_KINDS = ("bug", "unsupported")
_KEYS = ("executorch", "tests", "reason", "message")


def file_of(bug):
    """The file that holds the bug's entry, from the top of the checkout."""
    return Path(bug.strikes.__code__.co_filename).relative_to(CHECKOUT)


def what_to_remove(bug, witness, proof):
    """The report of a bug that is fixed."""
    number = f" number {bug.witnesses.index(witness) + 1}" if len(bug.witnesses) > 1 else ""
    return (
        f"{bug.name} is fixed: {proof.reason}. In its entry in {file_of(bug)}, set fixed_in of the "
        f"witness{number} to the release with the fix. When no earlier release is in use, remove "
        f"{'that witness' if number else 'the entry'}."
    )


def mark_for(test, board):
    """The mark passes only the failure that the entry describes, and fails a test that passes."""
    for bug in KNOWN.values():
        for witness in bug.witnesses:
            if _is_listed(test, witness.tests) and prove_bug(board, bug, witness).status != FIXED:
                return _expecting(
                    (UNSUPPORTED if bug.kinds == "missing kernel" else "") + bug.text,
                    ModelFailure,
                    check=lambda error, name=bug.name: error.cause.known_bug == name,
                )
    return mark_from_file(test)


def mark_from_file(test, path=FILE):
    for unsupported, entry in entries(path):
        is_of_release = entry["executorch"].contains(_executorch(), prereleases=True)
        if is_of_release and _is_listed(test, entry["tests"]):
            reason = (UNSUPPORTED if unsupported else "") + " ".join(entry["reason"].split())
            kind = Unsupported if unsupported else ModelFailure
            return _expecting(reason, kind, match=entry["message"])
    return None


def _expecting(reason, kind, **how):
    return pytest.mark.xfail(reason=reason, raises=pytest.RaisesExc(kind, **how), strict=True)


@cache
def entries(path=FILE):
    """Each is (is it unsupported rather than a bug, its table)."""
    try:
        top = read_toml(path, _KINDS, version=1)
        return [(k != "bug", _entry(each)) for k in _KINDS for each in top.tables(k, _KEYS)]
    except BenchFault as error:
        raise pytest.UsageError(str(error)) from error


def _entry(table):
    if not (tests := table.texts("tests")):
        raise table.error("tests", "names no test", "List the tests that fail.")
    return {
        "tests": tests,
        "reason": table.text("reason"),
        "message": _parsed(table, "message", re.compile),
        "executorch": _parsed(table, "executorch", SpecifierSet),
    }


def _parsed(table, key, parse):
    """An empty pattern or specifier would match everything."""
    try:
        if not (text := table.text(key)):
            raise ValueError("it is empty")
        return parse(text)
    except (ValueError, re.error) as error:
        raise table.error(key, f"cannot be used: {error}", "Correct it.") from error


@cache
def _executorch():
    # A source build or a nightly counts as the release that it leads to.
    return Version(version("executorch")).base_version


def _is_listed(test, patterns):
    # Not fnmatch: test names are full of brackets.
    return any(re.fullmatch(".*".join(map(re.escape, each.split("*"))), test) for each in patterns)
