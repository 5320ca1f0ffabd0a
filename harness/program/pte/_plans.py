"""Reads the tables of a .pte, as ExecuTorch's schema/program.fbs lays them out."""

from __future__ import annotations

from dataclasses import dataclass

from harness.errors import Unsupported
from harness.program.pte._flatbuffer import Buffer, Damaged, Table
from harness.program.pte._limits import MAX_DIMENSIONS
from harness.program.pte._structure import (
    DTYPE_NAMES,
    Engine,
    Instruction,
    ListSpec,
    ScalarSpec,
    TensorSpec,
    ValueSpec,
)

IDENTIFIER = b"ET12"
NEUTRON_BACKEND = "NeutronBackend"

_SCALARS = {2: ("q", int), 3: ("?", bool), 4: ("d", float)}
_NULL, _TENSOR, _STRING = 1, 5, 6
# For each kind of list: the type of its items, and whether they index the method's values.
_LISTS = {7: ("q", True), 8: ("d", False), 9: ("?", False), 10: ("i", True), 11: ("i", True)}
_KERNEL, _DELEGATE, _MOVE, _JUMP, _FREE = range(1, 6)


@dataclass(frozen=True)
class Plan:
    """A method as the file states it. Its instructions have arguments only."""

    name: str
    values: tuple[ValueSpec, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    instructions: tuple[Instruction, ...]
    planned_bytes: tuple[int, ...]
    kernels: tuple[str, ...]
    locations: dict[int, tuple[int, int]]
    """The planned buffer and offset of each tensor that has them."""
    contents: dict[int, int]
    """Where in the file a constant, or the initial value of a state, starts."""
    names: dict[int, str]
    """Of the tensors that were exported with one."""
    payloads: dict[int, range]
    """By instruction, where in the file a delegate's processed bytes are."""


def read_plans(pte: bytes) -> list[Plan]:
    buffer = Buffer(pte)
    segment_base = 0
    if pte[8:10] == b"eh":
        flatbuffer_size, segment_base = buffer.read_many("Q", 16, 2)
        buffer.require(0, flatbuffer_size)
    root = buffer.root()
    segments: list[range] = []
    for segment in root.tables(4):
        start, size = segment_base + segment.scalar(0, "Q"), segment.scalar(1, "Q")
        if size:
            buffer.require(start, size)
        segments.append(range(start, start + size))

    def starts(table: Table | None) -> list[int]:
        if table is None:
            return []
        return [segments[table.scalar(0, "I")].start + offset for offset in table.numbers(1, "Q")]

    constants = starts(root.table(5)) or [inline.span(0).start for inline in root.tables(2)]
    initial_states = [starts(table) for table in root.tables(6)]
    inline = [range(span.start, span.stop) for span in (each.span(0) for each in root.tables(3))]
    plans = [_plan(each, constants, initial_states, [inline, segments]) for each in root.tables(1)]
    if not plans:
        raise Damaged("it holds no method")
    for plan in plans:
        _check_references(plan, buffer)
    return plans


def tensor_spec(
    code: int, shape: tuple[int, ...], dim_order: tuple[int, ...], **flags: bool
) -> TensorSpec:
    if code not in DTYPE_NAMES:
        raise Unsupported(
            f"The program has a tensor of ScalarType {code}, which the harness cannot represent.",
            hint=f"Use one of: {', '.join(DTYPE_NAMES.values())}.",
        )
    if len(shape) > MAX_DIMENSIONS or min(shape, default=0) < 0:
        raise Damaged(f"a tensor has the shape {shape[: MAX_DIMENSIONS + 1]}")
    if sorted(dim_order) != list(range(len(shape))):
        raise Damaged(f"a tensor of shape {shape} has the dim order {dim_order[:MAX_DIMENSIONS]}")
    dynamic, constant = flags.get("dynamic", False), flags.get("constant", False)
    return TensorSpec(DTYPE_NAMES[code], shape, dim_order, dynamic, constant)


def _plan(
    table: Table, constants: list[int], initial_states: list[list[int]], data: list[list[range]]
) -> Plan:
    """`data` has the delegates' bytes that are inline, and then the segments."""
    values: list[ValueSpec] = []
    locations, contents, names = {}, {}, {}
    for index, entry in enumerate(table.tables(2)):
        kind, value = entry.union(0)
        if kind != _TENSOR:
            values.append(_plain_value(kind, value))
            continue
        data_index, planned, extra = value.scalar(5, "I"), value.table(6), value.table(9)
        if extra and extra.scalar(2, "b"):
            raise Unsupported(
                f"The program keeps the tensor {extra.text(1)!r} in a separate .ptd file.",
                hint="Export it without external constants.",
            )
        if extra and extra.text(1):
            names[index] = extra.text(1)
        if planned:
            offset = planned.scalar(1, "I") | planned.scalar(2, "I") << 32
            locations[index] = (planned.scalar(0, "I"), offset)
        if data_index:
            starts = initial_states[extra.scalar(0, "Q") if extra else 0] if planned else constants
            contents[index] = starts[data_index]
        values.append(
            tensor_spec(
                value.scalar(0, "b"),
                value.numbers(2, "i"),
                value.numbers(3, "B"),
                dynamic=value.scalar(8, "b") != 0,
                constant=bool(data_index) and not planned,
            )
        )
    kernels = tuple(".".join(filter(None, (op.text(0), op.text(1)))) for op in table.tables(6))
    backends = table.tables(7)
    calls = [call for chain in table.tables(5) for call in chain.tables(2)]
    payloads = {
        index: data[processed.scalar(0, "B")][processed.scalar(1, "I")]
        for index, (kind, call) in enumerate(each.union(0) for each in calls)
        if kind == _DELEGATE and (processed := backends[call.scalar(0, "I")].table(1))
    }
    return Plan(
        name=table.text(0),
        values=tuple(values),
        inputs=table.numbers(3, "i"),
        outputs=table.numbers(4, "i"),
        instructions=tuple(
            _instruction(index, *call.union(0), kernels, backends)
            for index, call in enumerate(calls)
        ),
        # The first size is reserved.
        planned_bytes=table.numbers(8, "q")[1:],
        kernels=kernels,
        locations=locations,
        contents=contents,
        names=names,
        payloads=payloads,
    )


def _plain_value(kind: int, value: Table) -> ValueSpec:
    if kind in _SCALARS:
        code, python_type = _SCALARS[kind]
        return ScalarSpec(python_type(value.scalar(0, code)))
    if kind in _LISTS:
        code, of_values = _LISTS[kind]
        return ListSpec(value.numbers(0, code), of_values)
    if kind in (_NULL, _STRING):
        return ScalarSpec(value.text(0) if kind == _STRING else None)
    raise Damaged(f"a value is of the unknown kind {kind}")


def _instruction(
    index: int, kind: int, call: Table, kernels: tuple[str, ...], backends: list[Table]
) -> Instruction:
    first = call.scalar(0, "I")
    engine: Engine
    if kind == _KERNEL:
        engine = "cmsis-nn" if kernels[first].startswith("cortex_m::") else "portable"
        return Instruction(index, kernels[first], engine, call.numbers(1, "i"))
    if kind == _DELEGATE:
        name = backends[first].text(0)
        engine = "npu" if name == NEUTRON_BACKEND else "delegate"
        specs = {each.text(0): each.content(1) for each in backends[first].tables(2)}
        return Instruction(index, name, engine, call.numbers(1, "i"), compile_specs=specs)
    if kind == _MOVE:
        return Instruction(index, "move", "control", (first, call.scalar(1, "i")))
    if kind in (_JUMP, _FREE):
        return Instruction(index, "jump" if kind == _JUMP else "free", "control", (first,))
    raise Damaged(f"an instruction is of the unknown kind {kind}")


def _check_references(plan: Plan, buffer: Buffer) -> None:
    used = [*plan.inputs, *plan.outputs]
    for instruction in plan.instructions:
        used += instruction.arguments
    for index, value in enumerate(plan.values):
        if isinstance(value, ListSpec) and value.of_values:
            used += (item for item in value.items if item != -1)
        elif isinstance(value, TensorSpec) and index in plan.contents:
            buffer.require(plan.contents[index], value.nbytes)
    if not all(0 <= index < len(plan.values) for index in used):
        raise Damaged(f"the method {plan.name!r} uses a value that it does not have")
    if min(plan.planned_bytes, default=0) < 0:
        raise Damaged(f"the method {plan.name!r} plans a buffer of negative size")
