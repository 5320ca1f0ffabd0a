"""One method of a program on a device that is up: loaded, called, timed and stepped through."""

from __future__ import annotations

import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from harness.device import (
    CHUNK_BYTES,
    IDLE,
    Crashed,
    Device,
    Fields,
    Kind,
    Reply,
    Status,
    StillBusy,
    Trouble,
)
from harness.errors import BenchFault, ModelFailure
from harness.image._image import digest
from harness.image._kernels import missing_kernels
from harness.program import Array, Instruction, ListSpec, Method, Program, TensorSpec
from harness.run import _failures
from harness.run._recovery import NotToBeRetried
from harness.run._run import DelegateEvent, OpCount, Step
from harness.run._values import fetch_spec, fetch_value

_MOST_PER_REQUEST = 256
# Repetitions are asked for in batches of about this long, so that a hang shows in time.
_BATCH_SECONDS = 2.0
_MOST_STEPS = 1_000_000
_RANDOM = ("rand", "bernoulli", "dropout", "normal", "uniform", "multinomial", "empty")


@dataclass(frozen=True)
class Timing:
    ticks: list[int]
    valid: bool
    peaks: dict[str, int]


@dataclass(frozen=True)
class _Stepped:
    counts: list[tuple[int, int, int]]
    """Instruction, ticks, validity."""
    next_index: int
    """-1 at the end of the method."""
    event_bytes: int


class Execution:
    def __init__(self, device: Device, program: Program, method: Method) -> None:
        self._device = device
        self._program = program
        self._method = method
        self._digest = digest(program.pte)

    def load(self) -> None:
        """Also puts the program's state back to its start."""
        device, program = self._device, self._program
        if missing := {*program.operators, *program.delegates} - device.registered():
            raise missing_kernels(device.bench, missing)
        _failures.require_neutron_match(device, program)
        embedded = device.image.embedded_digest == self._digest
        name, state = self._method.name.encode(), self._method.state
        if len(name) > 255 or 4 * len(state) > CHUNK_BYTES - 256:
            raise ModelFailure(
                f"{program.name} is past a limit: 255 bytes of method name, 960 state tensors."
            )
        details = struct.pack(f"<B{len(name)}s{len(state)}I", len(name), name, *state)
        device.with_content(
            "program",
            program.pte,
            lambda held: self._work(Kind.LOAD, bytes([embedded]) + held + details),
            probably_held=embedded,
        )

    def call(self, packed_inputs: bytes) -> None:
        device = self._device
        device.with_content("input", packed_inputs, lambda held: device.request(Kind.CALL, held))

    def run(self, repetitions: int) -> Timing:
        """Executes the current call that often, each time from the same inputs and state."""
        ticks: list[int] = []
        output_crcs = set()
        valid = self._device.greeting.counts_are_real
        batch, expected_seconds = 1, 0.0
        while len(ticks) < repetitions:
            started = time.monotonic()
            fields = Fields(self._work(Kind.RUN, struct.pack("<H", batch), expected_seconds).body)
            if fields.take("QQ") != (self._device.image.digest, self._digest):
                raise BenchFault("The board answered for another image or program.")
            for _ in range(batch):
                count, count_valid, crc = fields.take("QBI")
                ticks.append(count)
                output_crcs.add(crc)
                valid &= bool(count_valid)
            each = max(time.monotonic() - started, 1e-6) / batch
            fitting = max(1, int(_BATCH_SECONDS / each))
            batch = min(fitting, _MOST_PER_REQUEST, repetitions - len(ticks))
            expected_seconds = 2 * each * batch
        random = any(part in name for name in self._program.operators for part in _RANDOM)
        if len(output_crcs) > 1 and not random:
            raise ModelFailure(
                f"{self._program.name} gave {len(output_crcs)} different results in {repetitions} "
                f"repetitions with the same inputs on {self._device.bench.name}.",
                hint="A kernel reads memory that it has not written, or a delegate keeps state.",
            )
        peaks = dict(zip(("planned", "method", "temp"), fields.take("III"), strict=True))
        return Timing(ticks, valid, peaks)

    def outputs(self) -> tuple[Array, ...]:
        with self._blaming_the_model():
            return tuple(fetch_value(self._device, index) for index in self._method.outputs)

    def profile(self) -> tuple[tuple[OpCount, ...], bool]:
        """Executes the current call once more, an instruction at a time."""
        instructions = self._method.instructions
        ops: list[OpCount] = []
        valid = self._device.greeting.counts_are_real
        specs: dict[int, TensorSpec] = {}
        next_index = 0 if instructions else -1
        while next_index >= 0:
            stepped = self._step(from_start=not ops, limit=0xFFFF, with_events=True)
            for index, ticks, count_valid in stepped.counts:
                ops.append(self._op_count(instructions[index], ticks))
                valid &= bool(count_valid)
            if stepped.event_bytes:
                ops[-1] = replace(ops[-1], events=self._events(stepped.event_bytes))
            next_index = stepped.next_index
            self._require_end(len(ops))
        return tuple(self._with_shapes(op, specs) for op in ops), valid

    def trace(self) -> tuple[Step, ...]:
        """Executes the current call, reading the values around every instruction."""
        method = self._method
        computed = {index for each in method.instructions for index in each.outputs}
        steps: list[Step] = []
        next_index = self._step(from_start=True, limit=0).next_index if method.instructions else -1
        while next_index >= 0:
            instruction = method.instructions[next_index]
            read = self._values_read(instruction, computed)
            with self._blaming_the_model():
                inputs = {index: fetch_value(self._device, index) for index in read}
                next_index = self._step(from_start=False, limit=1).next_index
                outputs = {index: fetch_value(self._device, index) for index in instruction.outputs}
            steps.append(Step(instruction, inputs, outputs))
            self._require_end(len(steps))
        return tuple(steps)

    def _values_read(self, instruction: Instruction, computed: set[int]) -> list[int]:
        values = self._method.values
        arguments = set(instruction.arguments)
        for index in instruction.arguments:
            if isinstance(spec := values[index], ListSpec) and spec.of_values:
                arguments.update(spec.items)
        # Sizes that earlier instructions worked out, where shapes are dynamic.
        numbers = (arguments & computed) - set(instruction.outputs)
        return sorted(
            {index for index in numbers if not isinstance(values[index], TensorSpec | ListSpec)}
            | {i for i in instruction.inputs if not getattr(values[i], "constant", False)}
        )

    def _require_end(self, steps: int) -> None:
        if steps > _MOST_STEPS:
            raise ModelFailure(f"{self._program.name} runs over {_MOST_STEPS:,} instructions.")

    def _op_count(self, instruction: Instruction, ticks: int) -> OpCount:
        return OpCount(
            index=instruction.index,
            name=instruction.name,
            ticks=ticks,
            engine=instruction.engine,
            module=instruction.module,
            source=instruction.source,
            macs=instruction.macs,
        )

    def _with_shapes(self, op: OpCount, known: dict[int, TensorSpec]) -> OpCount:
        values, instruction = self._method.values, self._method.instructions[op.index]

        def present(indices: tuple[int, ...]) -> tuple[TensorSpec, ...]:
            for index in indices:
                if index not in known and isinstance(spec := values[index], TensorSpec):
                    shape = fetch_spec(self._device, index).shape if spec.dynamic else spec.shape
                    known[index] = replace(spec, shape=shape)
            return tuple(known[index] for index in indices if index in known)

        inputs, outputs = present(instruction.inputs), present(instruction.outputs)
        macs = op.macs
        bound = values[instruction.outputs[0]] if outputs else None
        if isinstance(bound, TensorSpec) and bound.nbytes:
            macs = macs * outputs[0].nbytes // bound.nbytes  # They were counted at the bounds.
        return replace(op, inputs=inputs, outputs=outputs, macs=macs)

    def _step(self, *, from_start: bool, limit: int, with_events: bool = False) -> _Stepped:
        # A tracer costs a little in every instruction, so only delegates get one.
        traced = with_events and bool(self._program.delegates)
        fields = Fields(self._work(Kind.STEP, struct.pack("<??H", from_start, traced, limit)).body)
        counts = list(struct.iter_unpack("<IQB", fields.take_bytes(fields.left - 8)))
        return _Stepped(counts, *fields.take("iI"))

    def _events(self, size: int) -> tuple[DelegateEvent, ...]:
        requests = (struct.pack("<IH", at, CHUNK_BYTES) for at in range(0, size, CHUNK_BYTES))
        fields = Fields(b"".join(self._device.request(Kind.EVENTS, each).body for each in requests))
        events = []
        while fields.left:
            debug_id, start, end, name_size, metadata_size = fields.take("iQQBB")
            name = fields.take_bytes(name_size).decode(errors="replace") or f"event {debug_id}"
            # Neutron's times have 32 bits.
            ticks = end - start if end >= start else (end - start) % (1 << 32)
            events.append(
                DelegateEvent(name, start, ticks, fields.take_bytes(metadata_size), debug_id)
            )
        return tuple(events)

    def _work(self, kind: Kind, body: bytes, expected_seconds: float = 0) -> Reply:
        seconds = self._device.bench.timeouts.run + expected_seconds
        with self._blaming_the_model():
            reply = self._device.request(kind, body, work_seconds=seconds)
        if reply.status == Status.FAILED:
            trouble = Trouble.read(Fields(reply.body))
            raise _failures.refusal(self._device, self._program, self._method, trouble)
        return reply

    @contextmanager
    def _blaming_the_model(self) -> Iterator[None]:
        device = self._device
        try:
            yield
        except Crashed as crash:
            device.abandon(reset=True)
            raise _failures.stoppage(device, self._program, self._method, crash.fault) from None
        except StillBusy as busy:
            try:
                fault = device.halt()
            except BenchFault as error:
                # It may be the model that hangs, and a retry could then pass by luck.
                raise NotToBeRetried(
                    f"The inference timed out, and the board could not be halted: {error.message}",
                    hint=error.hint,
                ) from error
            if fault.trouble.instruction == IDLE:
                raise BenchFault("The board had finished, but its answer never came.") from busy
            raise _failures.stoppage(device, self._program, self._method, fault) from None
