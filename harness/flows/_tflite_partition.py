"""The TFLite that ExecuTorch's converter hands to NXP's compiler, as the NPU's reference."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from harness._graphs import is_conversion, origin_fields, origin_text, short_name_of
from harness._system import JsonFormat, unchanged
from harness.flows._partition import Array, Partition, WrongLayer
from harness.flows._tflite import Network, Rounding, TfliteLayer

if TYPE_CHECKING:
    from torch.fx import GraphModule, Node

# Version 1 does not have the origins of the operators.
_FORMAT = JsonFormat(upgrades=(unchanged,), version_key="format")
# These only move values, so they add no rounding to the layer that they are part of.
_MOVES = ("PAD", "PADV2", "MIRROR_PAD", "RESHAPE", "TRANSPOSE")
# The converter adds this to the name of a result that it transposes to make an output.
_BEFORE_TRANSPOSING = "_channels_first"
_DRAWS_OF_EACH_KIND = 4
# The roundings that are tried are a sample of those that an NPU may have.
_MARGIN = 1.5


@dataclass(frozen=True)
class TensorLayout:
    """How an input or output of the delegate call is laid out in the TFLite model."""

    shape: Sequence[int]
    channels_last: bool
    """Whether the TFLite tensor is channels-last, however PyTorch stores it."""

    def to_tflite(self, array: Array) -> Array:
        return np.ascontiguousarray(np.moveaxis(array, 1, -1) if self.channels_last else array)

    def from_tflite(self, array: Array) -> Array:
        if not self.channels_last:
            return array.reshape(self.shape)
        batch, channels, *space = self.shape
        return np.ascontiguousarray(np.moveaxis(array.reshape(batch, *space, channels), -1, 1))


class TflitePartition(Partition):
    runner = "LiteRT"
    converter = "ExecuTorch's converter from the edge graph to TFLite"
    vendor = "NXP's compiler, driver or NPU, or the NeutronBackend.cpp that calls them"

    def __init__(
        self,
        tflite: bytes,
        inputs: Sequence[TensorLayout],
        outputs: Sequence[TensorLayout],
        origins: Mapping[int, int],
    ) -> None:
        """`origins` has the number of the model's operator for each TFLite operator with one."""
        self.network, self._inputs, self._outputs = Network(tflite), inputs, outputs
        self._origins = origins

    @staticmethod
    def restored(files: Mapping[str, bytes]) -> TflitePartition:
        stored = _FORMAT.read(files[".json"])
        inputs, outputs = (
            [TensorLayout(**each) for each in stored[side]] for side in ("inputs", "outputs")
        )
        return TflitePartition(files[".tflite"], inputs, outputs, dict(stored.get("origins", ())))

    def saved(self) -> dict[str, bytes]:
        sides = {"inputs": self._inputs, "outputs": self._outputs}
        ports = {side: list(map(asdict, each)) for side, each in sides.items()}
        text = json.dumps(_FORMAT.stamped({**ports, "origins": sorted(self._origins.items())}))
        return {".tflite": self.network.tflite, ".json": text.encode()}

    @cached_property
    def layer_groups(self) -> list[list[int]]:
        """The TFLite operators of each layer, in an order in which the layers can run.

        An operator that only moves values joins its one reader, or else the layer that it reads.
        A pad or a transposition that the model itself asks for is a layer of its own.
        """
        operators, groups = self.network.layers, list[list[int]]()
        waiting: dict[int, list[int]] = defaultdict(list)
        for at, operator in enumerate(operators):
            group = [*waiting.pop(at, ()), at]
            readers = [n for n, x in enumerate(operators) if set(x.inputs) & set(operator.outputs)]
            read = {index for each in group for index in operators[each].inputs}
            sources = [x for x in groups if any(read & set(operators[n].outputs) for n in x)]
            if len(readers) == 1 and self._is_part_of(at, readers[0]):
                waiting[readers[0]] += group
            elif sources and self._is_part_of(at, sources[-1][-1]):
                sources[-1] += group
            else:
                groups.append(group)
        return groups

    def _is_part_of(self, move: int, neighbour: int) -> bool:
        kind, origin = self.network.layers[move].kind, self._origins.get(move)
        is_converters = origin in (None, self._origins.get(neighbour))
        return kind == "RESHAPE" or (kind in _MOVES and is_converters)

    def part(self, group: Sequence[int]) -> TflitePartition:
        """Returns these TFLite operators as a partition, whose tensors keep TFLite's layout."""
        inputs, outputs = (
            [TensorLayout(self.network.tensor(index)[2], False) for index in side]
            for side in self.network.ends(group)
        )
        origins = {n: self._origins[at] for n, at in enumerate(group) if at in self._origins}
        return TflitePartition(self.network.part(group).tflite, inputs, outputs, origins)

    @property
    def is_one_layer(self) -> bool:
        return len(self.layer_groups) == 1

    @property
    def origins(self) -> list[int]:
        operators = self.network.layers
        computing = [
            n for at, n in sorted(self._origins.items()) if operators[at].kind not in _MOVES
        ]
        return list(dict.fromkeys(computing or self._origins.values()))

    @property
    def operators(self) -> str:
        return " + ".join(operator.kind for operator in self.network.layers)

    def laid_out(self, inputs: Sequence[Array]) -> list[Array]:
        return _to_tflite(self._inputs, inputs)

    def rounds_once_to(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
        given = self.laid_out(inputs)
        nearest = partial(TfliteLayer.run_rounding, rounding=np.rint)
        return _only_rounds(
            self.network.run(given),
            _to_tflite(self._outputs, outputs),
            lambda: self.network.run_layers(given, nearest),
        )

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        outputs = self.network.run(_to_tflite(self._inputs, inputs))
        return [port.from_tflite(x) for port, x in zip(self._outputs, outputs, strict=True)]

    def allowance(self, inputs: Sequence[Array]) -> list[int]:
        given = _to_tflite(self._inputs, inputs)
        exact = self.network.run(given)
        spread = [1] * len(exact)
        for rounding in _roundings():
            other = self.network.run_layers(
                given, partial(TfliteLayer.run_rounding, rounding=rounding)
            )
            spread = list(map(max, spread, map(_distance, other, exact)))
        return [math.floor(_MARGIN * steps) for steps in spread]

    def report(
        self, inputs: Sequence[Array], outputs: Mapping[str, Sequence[Array]]
    ) -> dict[str, bytes]:
        tensors = {"input": _to_tflite(self._inputs, inputs)}
        tensors |= {f"{who}-output": _to_tflite(self._outputs, x) for who, x in outputs.items()}
        return {"model.tflite": self.network.tflite} | {
            f"{role}{number}.bin": array.tobytes()
            for role, arrays in tensors.items()
            for number, array in enumerate(arrays)
        }

    def first_wrong_layer(
        self, replaced: GraphModule, inputs: Sequence[Array]
    ) -> WrongLayer | None:
        """Compares layer by layer.

        Each layer gets PyTorch's inputs, so rounding errors do not add up and need no allowance.
        """
        if not self.network.is_whole:
            return WrongLayer("It reads or returns a tensor that none of its layers computes.")
        results, wanted = _integer_results(replaced, inputs)
        reordered = ""

        def compute(layer: TfliteLayer, given: list[Array]) -> Sequence[Array]:
            nonlocal reordered
            try:
                outputs = layer.run(given)
            except (RuntimeError, ValueError) as error:
                at = results.get(layer.output_names[0], [None])[0]
                raise _LayerDiffers(
                    f"LiteRT refuses its {layer.kind}: {_one_line(error)}", at
                ) from error
            name = layer.output_names[0].removesuffix(_BEFORE_TRANSPOSING)
            if len(outputs) > 1 or name not in results:
                return outputs
            (node, theirs), (ours,) = results[name], outputs
            nearest = min(_layouts(theirs, ours.shape), key=partial(_distance, ours), default=None)
            in_reals = partial(layer.run_rounding, given, np.rint)
            if nearest is not None and _only_rounds([ours], [nearest], in_reals):
                reordered = ""
                return [np.ascontiguousarray(nearest)]
            if np.array_equal(np.sort(ours, axis=None), np.sort(theirs, axis=None)):
                # The converter may keep a tensor in another order, and permute later weights.
                reordered = reordered or f" Values are in another order since its {layer.kind}."
                return outputs
            how = _how_far(ours, theirs if nearest is None else nearest)
            raise _LayerDiffers(
                f"On PyTorch's own inputs, its {layer.kind} {how}.{reordered}", node
            )

        try:
            outputs = self.network.run_layers(_to_tflite(self._inputs, inputs), compute)
            for number, (port, (node, theirs)) in enumerate(
                zip(self._outputs, wanted, strict=True)
            ):
                ours = outputs[number]
                ours = port.from_tflite(ours) if ours.size == theirs.size else ours
                if ours.shape != theirs.shape or _distance(ours, theirs) > 1:
                    raise _LayerDiffers(
                        f"Its output {number} {_how_far(ours, theirs)}.{reordered}", node
                    )
        except _LayerDiffers as found:
            if (at := _origin(found.node)) is None:
                return WrongLayer(found.description)
            return WrongLayer(found.description, origin_text(at), origin_fields(at))
        return None


class _LayerDiffers(Exception):
    def __init__(self, description: str, node: Node | None = None) -> None:
        self.description, self.node = description, node


def _roundings() -> Iterator[Rounding]:
    """Yields ways to round a result up or down. They are the same on every call."""
    random = np.random.default_rng(0)
    yield from (np.floor, np.ceil, np.trunc, np.rint)
    for _ in range(_DRAWS_OF_EACH_KIND):
        # The threshold for rounding up is drawn for each layer, each channel, or each element.
        yield lambda steps: np.floor(steps + random.random())
        yield lambda steps: np.floor(steps + random.random(steps.shape[-1:], np.float32))
        yield lambda steps: np.floor(steps + random.random(steps.shape, np.float32))


def _only_rounds(
    ours: Sequence[Array], theirs: Sequence[Array], in_reals: Callable[[], Sequence[Array]]
) -> bool:
    """`ours` are a layer's results in LiteRT, and `in_reals` computes them without its kernel."""
    if (steps := max(map(_distance, ours, theirs))) != 2:
        return steps < 2
    # Some of LiteRT's kernels approximate, as for hardswish, and lose a step more.
    return max(map(_distance, in_reals(), theirs)) <= 1


def _integer_results(
    module: GraphModule, inputs: Sequence[Array]
) -> tuple[dict[str, tuple[Node, Array]], list[tuple[Node, Array]]]:
    """Runs the graph in PyTorch, and returns its integer tensors and its outputs.

    The tensors are keyed by each name that the converter may give them.
    """
    import torch

    examples = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    tensors = [
        torch.empty_strided(x.shape, example.stride(), dtype=example.dtype).copy_(torch.tensor(x))
        for example, x in zip(examples, inputs, strict=True)
    ]
    interpreter = torch.fx.Interpreter(module, garbage_collect_values=False)
    with torch.no_grad():
        interpreter.run(*tensors, enable_io_processing=False)
    values: Any = interpreter.env
    named = {}
    for node in module.graph.nodes:
        if short_name_of(node) == "quantize_per_tensor":
            readers = (user for user in node.users if is_conversion(short_name_of(user)))
            for each in (node, *readers):
                named[each.name] = node, values[node].numpy()
    returned: Any = module.graph.output_node().args[0]
    return named, [(node, values[node].numpy()) for node in returned]


def _origin(node: Node | None) -> Node | None:
    while node and (is_conversion(short_name_of(node)) or not origin_text(node)):
        node = next(iter(node.all_input_nodes), None)
    return node


def _layouts(array: Array, shape: tuple[int, ...]) -> list[Array]:
    both = [array, np.moveaxis(array, 1, -1)] if array.ndim > 2 else [array]
    squeezed = [size for size in shape if size != 1]
    return [each.reshape(shape) for each in both if list(each.squeeze().shape) == squeezed]


def _to_tflite(ports: Sequence[TensorLayout], arrays: Sequence[Array]) -> list[Array]:
    return [port.to_tflite(array) for port, array in zip(ports, arrays, strict=True)]


def _distance(first: Array, second: Array) -> int:
    return math.ceil(
        float(np.abs(first.astype(np.float64).ravel() - second.ravel()).max(initial=0))
    )


def _how_far(ours: Array, theirs: Array) -> str:
    if ours.shape != theirs.shape:
        return f"has the shape {ours.shape}, and PyTorch's result {theirs.shape}"
    if ours.dtype != theirs.dtype:
        return f"is {ours.dtype}, and PyTorch's result {theirs.dtype}"
    off = np.count_nonzero(np.abs(ours.astype(np.float64) - theirs) > 1)
    return f"is off by up to {_distance(ours, theirs)} steps, in {off:,} of {ours.size:,} elements"


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
