"""The search for a smaller graph, with a rule in place of the workers."""

from types import SimpleNamespace

import pytest

from harness import Cause
from harness.flows import find_flow
from harness.fuzz import Finding
from harness.fuzz._attempts import AttemptOutcome
from harness.fuzz._differences import changes_in, failure_in
from harness.fuzz._draft import Draft
from harness.fuzz._folder import FindingsFolder
from harness.fuzz._graph import Graph, Leaf, OperatorCall
from harness.fuzz._operators import OPERATORS
from harness.fuzz._shrinking import Shrinker, Shrinking
from harness.fuzz._test_file import model_test

FAILS, PASSES = AttemptOutcome(Cause("mismatch", operator="aten::tanh.out")), AttemptOutcome()


@pytest.mark.parametrize("differences", [failure_in, changes_in])
def test_a_finding_does_not_shrink_into_a_bug_that_the_old_side_has_too(
    native, tmp_path, differences
):
    """The new side always fails, and the old side on a single element."""
    attempts = []

    def outcome_of(test, with_old):
        old = FAILS if "randn(1)" in test.text or "randn(1, 1)" in test.text else PASSES
        return AttemptOutcome(FAILS.cause, old=old if with_old else None)

    def submit(test, callback, *, first, old_if):
        attempts.append(test)
        callback(outcome_of(test, old_if))

    nodes = {
        0: Leaf("input", (3, 16), scale=4),
        1: OperatorCall(OPERATORS["tanh"], (0,), {"inplace": False}),
    }
    draft = Draft.of(graph := Graph(nodes, (1,)))
    outcome = outcome_of(test := model_test(graph, draft, {}), differences is changes_in)
    (difference,) = differences(outcome)
    folder = FindingsFolder(tmp_path, native)
    finding = Finding(FAILS.cause, difference.status, "", tmp_path / "test_it.py", 1)
    workers = SimpleNamespace(has_old_side=True, submit=submit)
    shrinker = Shrinker(workers, find_flow("float"), {}, folder, differences, lambda: None)
    Shrinking(shrinker, finding, graph, draft, is_thorough=True).start(test, outcome, difference)
    assert finding.is_shrunk and "(torch.randn(2),)" in finding.test.read_text()
    assert len(attempts) < 10
