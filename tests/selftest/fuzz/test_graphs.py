import random
from collections import Counter
from pathlib import Path

import pytest
import torch

from harness import ModelFailure
from harness.fuzz._draft import Draft, InvalidGraph
from harness.fuzz._generator import Target, generate
from harness.fuzz._operators import OPERATORS, operators_named
from harness.fuzz._shrink import Search
from harness.fuzz._steering import Steering
from harness.fuzz._test_file import model_test


def texts(seed, number):
    steering = Steering(seed, Target())
    return [model_test(*steering.next_graph()[:2], {}).text for _ in range(number)]


def outputs_of(graph, draft):
    found = []
    with torch.no_grad():
        model_test(graph, draft, {}).run(
            Path("graph.py"), lambda model, samples, **_: found.append(model.eval()(*samples[0]))
        )
    return found[0] if isinstance(found[0], tuple) else found


def test_a_seed_gives_the_same_graphs_and_leaves_the_random_state_alone():
    before = torch.get_rng_state()
    first = texts(1, 15)
    assert torch.equal(before, torch.get_rng_state())
    torch.manual_seed(5)
    assert texts(1, 15) == first != texts(2, 15)


def test_every_operator_can_be_drawn_and_runs():
    chance = random.Random(0)
    for operator in (each for each in OPERATORS.values() if each.weight):
        graph, draft = generate(chance, Target([operator]))
        assert operator in [call.operator for call in graph.calls.values()]
        assert all(output.isfinite().all() for output in outputs_of(graph, draft))


def test_graphs_are_wired_as_models_are():
    chance, seen = random.Random(0), Counter()
    for graph, draft in (generate(chance, Target()) for _ in range(300)):
        calls, leaves = graph.calls, graph.leaves.values()
        seen.update(leaf.role for leaf in leaves)
        seen.update(f"rank {len(leaf.shape)}" for leaf in leaves)
        text = model_test(graph, draft, {}).text
        seen.update(
            word for word in ("channels_last", "inplace=True", "bias=False") if word in text
        )
        seen["several outputs"] += len(graph.outputs) > 1
        seen["several readers"] += any(len(graph.readers(each)) > 1 for each in calls)
        seen["shared layer"] += any(call.shares is not None for call in calls.values())
        seen["ten operators"] += len(calls) >= 10
    wanted = ["constant", "state", "channels_last", "inplace=True", "bias=False", "shared layer"]
    wanted += ["several outputs", "several readers", "ten operators"]
    assert [each for each in [*wanted, *(f"rank {n}" for n in range(1, 6))] if not seen[each]] == []


def test_steering_avoids_what_fails_and_not_its_neighbours():
    steering, drawn = Steering(0, Target(operators_named(["softmax"]))), []
    for _ in range(150):
        graph, draft, traits = steering.next_graph()
        softmaxes = [n for n, call in graph.calls.items() if call.operator.name == "softmax"]
        at = next((n for n in softmaxes if len(draft.shape(n)) == 4), None)
        steering.learn(traits, at is not None, at)
        drawn.append(at is not None)
    unsteered = Steering(0, Target(operators_named(["softmax"])))
    plain = [
        any(c.operator.name == "softmax" and len(d.shape(n)) == 4 for n, c in g.calls.items())
        for g, d, _ in (unsteered.next_graph() for _ in range(100))
    ]
    assert sum(drawn[50:]) < sum(plain) / 3


def test_every_smaller_graph_that_drafts_also_runs():
    chance, ran = random.Random(3), 0
    for graph, draft in (generate(chance, Target()) for _ in range(25)):
        at = chance.choice([None, *graph.calls])
        for smaller in Search(graph, draft, at).candidates(is_thorough=True):
            try:
                drafted = Draft.of(smaller)
            except InvalidGraph:
                continue
            assert len(smaller.calls) <= len(graph.calls)
            ran += bool(outputs_of(smaller, drafted))
    assert ran > 200


@pytest.mark.parametrize(
    "name", ["add", "aten::add.out", "cortex_m::quantized_add.out", "torch.ops.aten.add_.Tensor"]
)
def test_an_operator_is_known_by_any_spelling(name):
    assert [each.name for each in operators_named([name])] == ["add", "add_number"]


def test_an_unknown_operator_is_refused():
    with pytest.raises(ModelFailure, match=r"(?s)no operator 'conv2b'.*conv2d"):
        operators_named(["conv2b"])
