"""Faults planted at random in kernels or in a lowered graph, and what became of each."""

import re
import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch.fx.passes.infra.pass_base import PassResult

from harness import Cause, ModelFailure
from harness._graphs import operator_name, origin_text, schema_arguments
from harness.flows import Flow
from harness.program import ListSpec, ScalarSpec, TensorSpec, compile_model
from harness.verdict import check
from tests.support.labs import firmware, write_lab
from tests.support.small_models import Calling

# The kinds of firmware/mutating_kernels.cpp.
NONE, ADD, SCALE, SWAP, TRANSPOSE, UNWRITTEN, OVERRUN, RELATIVE, OFFSET, FLUSH, BITS = range(11)

# The kind of fault, the arguments that it is planted in, and the changes to choose from.
_BY_ARGUMENT = (
    ("zero point", r"(?!filter).*(zero_point|_offset)", ADD, (1, -1, 2, -5, 20)),
    ("scale", r"scale|(?!depth).*multipliers?", SCALE, (990, 970, 900, 500)),
    ("bias", r"bias", SCALE, (-1000, 0, 3000)),
    ("clamp", r"(activation|quant)_max|max(_val)?", SCALE, (900, 500)),
    ("clamp", r"activation_min", ADD, (1, 10, 60)),
    ("padding", r"padding|pre_pad|pad_value|value", ADD, (1,)),
)
_COMMUTATIVE = r"add\b|mul\b|maximum|minimum"
_OPERANDS = ({"self", "other"}, {"self", "mat2"})


@dataclass(frozen=True)
class Change:
    fault: str
    how: int
    argument: int = 0
    element: int = 0
    amount: int = 0


@dataclass(frozen=True)
class Outcome:
    where: str
    """kernel, float kernel, graph, rewrite or state"""
    fault: str
    subject: str
    caught: bool
    named: bool
    effect: float
    """The largest change of an output, in units of what rounding may do."""
    message: str = ""
    cause: Cause | None = None


def mutating_lab(folder, board):
    """A lab file whose board `mutating` takes its faults from `Subject.in_kernel`."""
    sources = firmware("mutating_kernels.cpp")
    return write_lab(folder, mutating={"type": board, "extra_sources": sources})


@cache
def _arming_program():
    return compile_model(Calling(torch.bitwise_not), (torch.zeros(5, dtype=torch.int32),))


def arm(board, call, change):
    numbers = [change.how, call, change.argument, change.element, change.amount]
    board.run(_arming_program(), (torch.tensor(numbers, dtype=torch.int32),))


def _changes(operator, sizes, is_tensor, random):
    """`sizes` has how many numbers each argument holds."""
    namespace, _, name = operator.partition("::")
    packet = getattr(getattr(torch.ops, namespace), name.partition(".")[0])
    schema = schema_arguments(getattr(packet, name.partition(".")[2] or "default"))
    names = [argument.name for argument in schema][: len(sizes)]
    for position, argument in enumerate(names):
        if name.startswith("dequantize") and argument == "quant_max":
            continue  # It is not used.
        for fault, pattern, how, amounts in _BY_ARGUMENT:
            if sizes[position] and re.fullmatch(pattern, argument):
                element = random.randrange(sizes[position])
                yield Change(fault, how, position, element, random.choice(amounts))
    for pair in _OPERANDS:
        positions = [n for n, argument in enumerate(names) if argument in pair and is_tensor[n]]
        if len(positions) == 2 and not re.search(_COMMUTATIVE, name):
            yield Change("swapped operands", SWAP, *positions)


def _one_of(candidates, random):
    """Each kind of fault is as likely as another, however many places it has."""
    fault = random.choice(sorted({change.fault for _, change in candidates}))
    return random.choice([each for each in candidates if each[1].fault == fault])


class Subject:
    """A case of the zoo or the catalogue in one flow, on a sound board until a fault is planted."""

    def __init__(self, board, case, flow):
        self._board, self._flow, self.name = board, flow, f"{flow}-{case.name}"
        self._model, example = case.build()
        self._samples = [example, *case.samples(1)]
        self._program = compile_model(self._model, self._samples, flow=flow, name=case.name)
        board.expect([self._program, _arming_program()])
        arm(board, 0, Change("", NONE))
        self._sound = self._checked(self._program)
        self._sound.raise_on_mismatch()

    def in_kernel(self, random):
        method = self._program.method()
        calls = [each for each in method.instructions if each.engine != "control"]
        candidates = []
        for number, call in enumerate(calls):
            if call.name.startswith("executorch_prim"):
                continue
            specs = [method.values[index] for index in call.arguments]
            tensors = [isinstance(spec, TensorSpec) for spec in specs]
            changes = list(_changes(call.name, list(map(_numbers_in, specs)), tensors, random))
            if tensors[-1]:
                changes += [
                    Change("layout", TRANSPOSE),
                    Change("unwritten output", UNWRITTEN, amount=random.choice((4, 16, 256))),
                    Change("overrun output", OVERRUN, amount=random.choice((1, 16, 256))),
                ]
            candidates += [(number, change) for change in changes]
        return self._planted("kernel", calls, *_one_of(candidates, random))

    def _planted(self, where, calls, number, change):
        arm(self._board, number, change)
        place = (
            rf"{re.escape(calls[number].name)}[^\n]{{0,200}}?instruction {calls[number].index}\b"
        )
        try:
            return self._outcome(where, change, calls[number].name, place, self._program)
        finally:
            arm(self._board, 0, Change("", NONE))

    def in_graph(self, random):
        """None if the graph has no place for a fault."""
        chosen = []

        class PlantedFault:
            def __init__(self, exported_program):
                self.program = exported_program

            def __call__(self, module):
                nodes = list(module.graph.nodes)
                if not chosen:
                    candidates = list(_in_graph(self.program, nodes, random))
                    if not candidates:
                        raise ModelFailure(_NOWHERE)
                    number, change = _one_of(candidates, random)
                    chosen.extend([number, change, operator_name(nodes[number].target)])
                    chosen.append(origin_text(nodes[number]))
                _apply(self.program, nodes[chosen[0]], chosen[1])
                module.recompile()
                return PassResult(module, False)

        flow = Flow("mutated", base=self._flow, passes=[PlantedFault])
        try:
            program = compile_model(self._model, self._samples, flow=flow)
        except ModelFailure as error:
            if _NOWHERE in error.message:
                return None
            raise
        _, change, operator, origin = chosen
        conversion = re.search(r"\w*quantize_per_tensor", operator)
        place = f"the {conversion[0]}" if conversion else re.escape(origin or operator)
        self._board.expect([program])
        return self._outcome("graph", change, operator, place, program)

    def _checked(self, program):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return check(self._board, program, self._samples)

    def _outcome(self, where, change, operator, place, program):
        subject = f"{self.name} {operator} {change}"
        try:
            verdict = self._checked(program)
        except ModelFailure as error:
            named = bool(re.search(operator if where == "graph" else place, error.message))
            said = error.message, error.cause
            return Outcome(where, change.fault, subject, True, named, np.inf, *said)
        named = bool(re.search(place, verdict.diverging_operator))
        named &= where != "graph" or verdict.wrong_pass == "PlantedFault"
        effect = self._effect(verdict)
        said = verdict.explanation, verdict.cause
        return Outcome(where, change.fault, subject, not verdict.passed, named, effect, *said)

    def _effect(self, verdict):
        """Against the sound board's own outputs, so that the verdict's reference has no say."""
        if not verdict.runs:
            return np.inf
        method, largest = self._program.method(), 0.0
        for run, sound in zip(verdict.runs, self._sound.runs, strict=True):
            for index, got, wanted in zip(method.outputs, run.outputs, sound.outputs, strict=True):
                got, wanted = got.astype(float), wanted.astype(float)
                if quantization := method.values[index].quantization:
                    errors = (np.abs(got - wanted) / quantization.scale).round(2)
                else:
                    atol = 1e-5 * np.clip(np.abs(wanted).max(), 1, 10)
                    errors = np.abs(got - wanted) / (atol + 1e-4 * np.abs(wanted))
                largest = max(largest, np.nan_to_num(errors, nan=np.inf).max())
        return float(largest)


_NOWHERE = "There is no place for a fault."


def _numbers_in(spec):
    if isinstance(spec, TensorSpec):
        is_changeable = spec.constant and spec.dtype in ("int32", "float32")
        return int(np.prod(spec.shape)) * is_changeable
    if isinstance(spec, ListSpec):
        return len(spec.items)
    return int(isinstance(spec, ScalarSpec) and type(spec.value) in (int, float))


def _constant(program, node):
    """Where the exported program holds a node's constant, or None."""
    specs = program.graph_signature.input_specs
    name = next((s.target for s in specs if s.arg.name == getattr(node, "name", None)), None)
    held = program.state_dict if name in program.state_dict else program.constants
    return held.get(name)


def _in_graph(program, nodes, random):
    computed = set()
    for number, node in enumerate(nodes):
        if node.name in program.graph_signature.user_inputs or computed & {*node.all_input_nodes}:
            computed.add(node)
        if node not in computed or not (operator := operator_name(node.target)):
            continue
        sizes, tensors = [], []
        for value in node.args:
            constant = _constant(program, value)
            if constant is not None:
                sizes.append(constant.numel() * (constant.dtype in (torch.int32, torch.float32)))
            else:
                sizes.append(len(value) if isinstance(value, list) else type(value) in (int, float))
            tensors.append(isinstance(value, torch.fx.Node))
        for change in _changes(operator, sizes, tensors, random):
            if change.fault == "padding" and isinstance(node.args[change.argument], list):
                continue  # It would change the result's shape, which export itself refuses.
            first, second = node.args[change.argument], node.args[change.element % len(node.args)]
            if change.how != SWAP or first.meta["val"].shape == second.meta["val"].shape:
                yield number, change
        weight = _constant(program, node.args[1]) if len(node.args) > 1 else None
        if weight is not None and weight.ndim > 1:
            yield number, Change("layout", TRANSPOSE, 1)


def _apply(program, node, change):
    value = node.args[change.argument]

    def changed(number):
        wide = number + change.amount if change.how == ADD else number * change.amount / 1000
        return type(number)(wide)

    if change.how == SWAP:
        node.update_arg(change.argument, node.args[change.element])
        node.update_arg(change.element, value)
    elif (constant := _constant(program, value)) is None:
        items = list(value) if isinstance(value, list) else [value]
        items[change.element] = changed(items[change.element])
        node.update_arg(change.argument, items if isinstance(value, list) else items[0])
    elif change.how == TRANSPOSE:
        constant.data.copy_(constant.transpose(0, -1).reshape(constant.shape).clone())
    else:
        constant.data.view(-1)[change.element] = changed(constant.view(-1)[change.element].item())
