"""Finds where precision goes and why, by quantizing one layer at a time.

A layer's own noise says little: an outlier channel makes its result look clean, and the damage
shows only further on. So layers are ranked by what each alone does to the model's output.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch.fx import Node

from harness._graphs import origin_number, short_name, short_name_of
from harness._text import counted, step
from harness.evaluate._evaluation import Layer
from harness.evaluate._simulation import Observed, Simulation, observe
from harness.program import QParams
from harness.verdict import decibels

if TYPE_CHECKING:
    from harness.program import Calibrated, Method

# The study's budget, in calls of a small operator. Each takes about 50 microseconds.
_WORK = 200_000
_MACS_A_CALL = 200_000
_FEWEST_SAMPLES = 4
_MOST_EXPLAINED = 3
_NEARLY_AS_BAD_DB = 6
# A fix must gain one bit. A range that is merely fitted to a few samples gains less on them.
_GAIN_DB = 6
_OUTLIER_RATIO = 8
_TOO_WIDE_RATIO = 4
_CHANNELS_LISTED = 4


def affordable_samples(method: Method) -> int:
    """Returns how many samples the study can afford, given that each runs once per layer."""
    layers = sum(len(each.module.split(", ")) for each in method.instructions)
    calls = 6 * layers + sum(each.macs for each in method.instructions) // _MACS_A_CALL
    return max(_FEWEST_SAMPLES, _WORK // max(1, layers * calls))


def study_layers(
    calibrated: Calibrated, feedback: Mapping[int, int], starts: Container[int]
) -> tuple[Layer, ...]:
    simulation = Simulation(
        calibrated.module, calibrated.backend, calibrated.inputs, feedback, starts
    )
    groups = _by_layer(simulation, observe(simulation))
    layers: dict[Node, Layer] = {}
    with step("study", f"{len(groups)} layers", quiet=True) as advance:
        for head, tensors in groups.items():
            alone = simulation.snr_db({tensor.node: tensor.quantization for tensor in tensors})
            if alone is None:
                return ()
            last = ([t for t in tensors if not t.is_constant] or tensors)[-1]
            snr = decibels(last.signal, last.noise)
            clipped = max((t.clipped for t in tensors if not t.is_constant), default=0.0)
            layers[head] = Layer(*_named(head, calibrated), snr, alone, clipped)
            advance(len(layers) / len(groups))
    costliest = sorted(layers, key=lambda head: layers[head].alone_snr_db)[:_MOST_EXPLAINED]
    for head in costliest:
        layer = layers[head]
        if layer.alone_snr_db <= layers[costliest[0]].alone_snr_db + _NEARLY_AS_BAD_DB:
            cause = _find_cause(simulation, groups[head], layer.alone_snr_db, calibrated.samples)
            layers[head] = replace(layer, **vars(cause))
    return tuple(layers.values())


def _by_layer(simulation: Simulation, tensors: list[Observed]) -> dict[Node, list[Observed]]:
    """Groups the tensors by their layer's main operator, in the graph's order."""
    observed = {tensor.node: tensor for tensor in tensors}
    heads: dict[Node, Node] = {}
    for tensor in tensors:
        if tensor.is_constant:
            heads[tensor.node] = next(iter(tensor.node.users), tensor.node)
    weighted = set(heads.values())
    for tensor in tensors:
        if not tensor.is_constant:
            heads[tensor.node] = _head_of(tensor, observed, heads, weighted)
    groups: dict[Node, list[Observed]] = defaultdict(list)
    for tensor in tensors:
        groups[heads[tensor.node]].append(tensor)
    return {node: groups[node] for node in simulation.graph.nodes if node in groups}


def _head_of(
    tensor: Observed, observed: dict[Node, Observed], heads: dict[Node, Node], weighted: set[Node]
) -> Node:
    """Finds the main operator of the layer that produces a tensor.

    The search goes back through fused operators, and through those that only keep their input's
    quantization.
    """
    producer = node = tensor.node.all_input_nodes[0]
    while node not in weighted and node not in observed and len(node.all_input_nodes) == 1:
        producer, node = node, node.all_input_nodes[0]
    if node in observed:
        is_same = node is producer or observed[node].quantization.ends == tensor.quantization.ends
        return heads.get(node, producer) if is_same else producer
    is_fused = node is producer or (len(node.users) == 1 and node.op == "call_function")
    return node if is_fused else tensor.node.all_input_nodes[0]


def _named(node: Node, calibrated: Calibrated) -> tuple[str, str, str]:
    """Returns the name, the operator and the source line of the layer at this node."""
    if node.op == "placeholder":
        return node.name, "input", ""
    if node.op == "get_attr":
        return str(node.target), "state", ""
    near = (node, *node.users, *node.all_input_nodes)
    number = next((n for n in map(origin_number, near) if n >= 0), -1)
    if number < 0:
        return node.name, short_name_of(node), ""
    origin = calibrated.origins[number]
    return origin.module or node.name, short_name(origin.operator), origin.source


@dataclass(frozen=True)
class _LossCause:
    cause: str = ""
    explanation: str = ""
    advice: str = ""


def _find_cause(
    simulation: Simulation, tensors: Sequence[Observed], alone_db: float, calibrated_on: int
) -> _LossCause:
    """Says why a layer loses precision. A cause is named only if removing it is seen to help."""

    def snr_with(changed: dict[int, QParams]) -> float:
        quantizations = {
            t.node: changed.get(number, t.quantization) for number, t in enumerate(tensors)
        }
        return simulation.snr_db(quantizations) or 0.0

    results = {number: t for number, t in enumerate(tensors) if not t.is_constant}
    fitted = {n: t.quantization.spanning(t.low.min(), t.high.max()) for n, t in results.items()}
    fitted_db = snr_with(fitted) if results else alone_db
    causes: list[tuple[float, _LossCause]] = []
    if results and fitted_db >= alone_db + _GAIN_DB:
        gain = _gain("With a range that fits these samples", alone_db, fitted_db)
        wrong = (_wrong_range(tensor, calibrated_on, gain) for tensor in results.values())
        causes += [(fitted_db - alone_db, cause) for cause in wrong if cause]
    if uneven := [tensor for tensor in tensors if _outliers(tensor)]:
        each = {
            n: t.quantization.spanning(t.low, t.high) for n, t in enumerate(tensors) if t in uneven
        }
        each_db = snr_with(fitted | each)
        if each_db >= max(alone_db, fitted_db) + _GAIN_DB:
            gain = _gain("With a scale for each channel", alone_db, each_db)
            causes.append((each_db - fitted_db, _outlier_channels(uneven[-1], gain)))
    if causes:
        return max(causes, key=lambda each: each[0])[1]
    weights = {t.node: t.quantization for t in tensors if t.is_constant}
    if weights and results:
        weights_db = simulation.snr_db(weights) or 0.0
        results_db = simulation.snr_db({t.node: t.quantization for t in results.values()}) or 0.0
        return _LossCause(
            explanation=f"Rounding its weights alone leaves {weights_db:.1f} dB at the output, and "
            f"rounding its result alone {results_db:.1f} dB. No cause stands out."
        )
    return _LossCause(explanation="No cause stands out.")


def _gain(change: str, before: float, after: float) -> str:
    return f"{change}, this layer alone would leave {after:.1f} dB instead of {before:.1f}."


def _peaks(tensor: Observed) -> torch.Tensor:
    return torch.maximum(tensor.high, -tensor.low).flatten()


def _typical_peak(tensor: Observed) -> float:
    peaks = _peaks(tensor)
    return float(peaks[peaks > 0].median()) if peaks.any() else 0.0


def _outliers(tensor: Observed) -> list[int]:
    """Returns the channels whose large values set a scale that all share, largest first."""
    if tensor.axis is None or tensor.quantization.scale.numel() > 1:
        return []
    peaks = _peaks(tensor)
    order: list[int] = peaks.argsort(descending=True).tolist()
    return [n for n in order if peaks[n] > _OUTLIER_RATIO * _typical_peak(tensor)]


def _outlier_channels(tensor: Observed, gain: str) -> _LossCause:
    (first, *others), typical = _outliers(tensor), _typical_peak(tensor)
    peak = float(_peaks(tensor)[first])
    listed = ", ".join(map(str, others[:_CHANNELS_LISTED]))
    if len(others) > _CHANNELS_LISTED:
        listed += "..."
    return _LossCause(
        "outlier channel",
        f"Channel {first} of its {'weights' if tensor.is_constant else 'result'} reaches "
        f"{peak:.3g}, {peak / typical:.0f} times a typical channel's {typical:.3g}, and all "
        f"channels share one scale{f' (also far out: {listed})' if others else ''}. {gain}",
        f"Divide that channel's weights and bias by about {peak / typical:.0f}, and multiply the "
        "weights that read it in the next layer by the same. Across a ReLU, the float model "
        "stays the same.",
    )


def _wrong_range(tensor: Observed, calibrated_on: int, gain: str) -> _LossCause | None:
    low, high = min(0.0, float(tensor.low.min())), max(0.0, float(tensor.high.max()))
    first, last = tensor.quantization.ends
    ranges = f"Its result spans {low:.3g} to {high:.3g}, and its range is {first:.3g} to {last:.3g}"
    if last - first > _TOO_WIDE_RATIO * (high - low):
        return _LossCause(
            "range too wide",
            f"{ranges}, so most steps go unused. {gain}",
            "Calibrate on samples that are preprocessed as the data is, and look for a stray one.",
        )
    if not tensor.outside:
        return None
    clipping = f"{ranges}, which clips {tensor.clipped:.1%} of its values."
    seen = [getattr(tensor.observer, name, None) for name in ("min_val", "max_val")]
    if seen[0] is not None and seen[1] is not None:
        least, most = float(seen[0].min()), float(seen[1].max())
        # Was more of the clipped range never seen, or seen and cut off by the observer?
        unseen = max(0.0, min(least, first) - low) + max(0.0, high - max(most, last))
        if 2 * unseen >= max(0.0, first - low) + max(0.0, high - last):
            return _LossCause(
                "too little calibration",
                f"{clipping} Calibration, on {counted(calibrated_on, 'sample')}, "
                f"saw only {least:.3g} to {most:.3g}. {gain}",
                "Give calibration= more samples, drawn from data like this.",
            )
    return _LossCause(
        "saturated range",
        f"{clipping} The quantizer chose or fixed that range, so calibration is not at fault. "
        f"{gain}",
        "Give this layer a MinMaxObserver, in a quantizer of your own: Flow(quantizer=).",
    )
