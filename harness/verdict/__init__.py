"""A board's outputs compared with the reference, and failures explained."""

from harness.verdict._accuracy import Accuracy
from harness.verdict._advice import Adviser, SlowModelWarning
from harness.verdict._captures import caveats, judge_given
from harness.verdict._check import CheckedPart, check, check_bundled, check_in_parts, with_warnings
from harness.verdict._dump import dump_tensors
from harness.verdict._folder import has_program, load_failure
from harness.verdict._keep import keep_run, keeping_compiler_failure
from harness.verdict._links import prove_bug
from harness.verdict._noise import Noise, decibels
from harness.verdict._replay import as_it_failed, replay, replay_under_gdb
from harness.verdict._tolerance import ElementBounds, Tolerance
from harness.verdict._verdict import Verdict
from harness.verdict._weakness import WeakReferenceWarning

__all__ = [
    "Accuracy",
    "Adviser",
    "CheckedPart",
    "ElementBounds",
    "Noise",
    "SlowModelWarning",
    "Tolerance",
    "Verdict",
    "WeakReferenceWarning",
    "as_it_failed",
    "caveats",
    "check",
    "check_bundled",
    "check_in_parts",
    "decibels",
    "dump_tensors",
    "has_program",
    "judge_given",
    "keep_run",
    "keeping_compiler_failure",
    "load_failure",
    "prove_bug",
    "replay",
    "replay_under_gdb",
    "with_warnings",
]
