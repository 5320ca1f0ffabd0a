"""One method of a loaded program: called, timed and stepped through."""

from __future__ import annotations

import struct
import time
from dataclasses import dataclass, field, replace

import numpy as np

from harness.device import Fields, Kind, Reply, Request, counted_list
from harness.errors import BenchFault, ModelFailure
from harness.image import digest
from harness.program import Array, Instruction, ListSpec, TensorSpec
from harness.run import _failures
from harness.run._requester import Requester
from harness.run._run import DelegateEvent, OpCount, Step
from harness.run._sanitizer import MemoryRules, Sanitizer
from harness.run._values import fetch_spec, fetch_value, first_pages, read_pages

_MOST_PER_REQUEST = 256
# Repetitions are asked for in batches of about this long, so that a hang shows in time.
_BATCH_SECONDS = 2.0
_REPETITION = "Q?I?"


@dataclass
class Repetitions:
    """What the executions of one call gave."""

    ticks: list[int] = field(default_factory=list)
    valid: bool = True
    peaks: dict[str, int] = field(default_factory=dict)
    stack_bytes: int = 0
    """0 on a board that cannot measure it."""
    checksums: set[int] = field(default_factory=set)
    kept_to_its_memory: bool = True
    outputs: tuple[Array, ...] = ()


@dataclass(frozen=True)
class _Stepped:
    counts: list[tuple[int, int, int]]
    """Instruction, ticks, validity."""
    next_index: int
    """-1 at the end of the method."""
    event_bytes: int


def _read_steps(reply: Reply) -> _Stepped:
    fields = Fields(reply.body)
    counts = list(struct.iter_unpack("<IQB", fields.take_bytes(fields.left - 8)))
    return _Stepped(counts, *fields.take("iI"))


class Execution:
    def __init__(self, requester: Requester, position: int) -> None:
        """`position` is the method's among those that were loaded."""
        self.requester = requester
        self._position = position
        self._device = requester.device
        self._program = requester.program
        self._method = requester.method
        self._digests = (self._device.image.digest, digest(self._program.pte))
        self._rules = MemoryRules(self._method)
        self._sanitizer = Sanitizer(requester, self._rules)
        self._checksum = 0

    def begin_call(self, packed_inputs: bytes, *requests: Request) -> list[Reply]:
        """Sends the inputs. `requests` travel with them, and their replies are returned."""
        replies: list[Reply] = []

        def call(held: bytes) -> Reply:
            body = held + bytes([self._position])
            replies[:] = self.requester.ask((Kind.CALL, body), *requests)
            return replies[0]

        self._device.with_content("input", packed_inputs, call)
        return replies[1:]

    def call(self, packed_inputs: bytes, repetitions: int) -> Repetitions:
        """Executes a call that often, each time from the same inputs and state."""
        done = Repetitions(valid=self._device.greeting.counts_are_real)
        batch, expected_seconds, pages = 1, 0.0, list[Reply]()
        while (count := len(done.ticks)) < repetitions:
            requests = [self._run_request(count, batch)]
            if count + batch == repetitions:
                taken = batch * struct.calcsize(f"<{_REPETITION}")
                requests += [(Kind.STACK, b""), *first_pages(self._device, self._method, taken)]
            started = time.monotonic()
            if count:
                ran, *pages = self.requester.ask(*requests, expected_seconds=expected_seconds)
            else:
                ran, *pages = self.begin_call(packed_inputs, *requests)
            each = max(time.monotonic() - started, 1e-6) / batch
            self._read_repetitions(ran, batch, done)
            fitting = max(1, int(_BATCH_SECONDS / each))
            batch = min(fitting, _MOST_PER_REQUEST, repetitions - len(done.ticks))
            expected_seconds = 2 * each * batch
        if not done.kept_to_its_memory:
            raise self._sanitizer.explain("changed an input, or wrote past its planned memory")
        if len(done.checksums) > 1:
            raise self._sanitizer.explain(
                f"gave {len(done.checksums)} different results in {repetitions} repetitions with "
                "the same inputs"
            )
        (self._checksum,) = done.checksums
        (done.stack_bytes,) = Fields(pages[0].body).take("I")
        done.outputs = self._outputs(pages[1:])
        return done

    def sanitize(self) -> None:
        self._sanitizer.check(self._checksum)

    def _run_request(self, done: int, batch: int) -> Request:
        rules = self._rules
        start = struct.pack("<HBB", batch, rules.poisons[done % 2], rules.poisons[1 - done % 2])
        return Kind.RUN, start + counted_list(rules.results) + counted_list(rules.kept_inputs)

    def _read_repetitions(self, reply: Reply, batch: int, done: Repetitions) -> None:
        fields = Fields(reply.body)
        if fields.take("QQ") != self._digests:
            raise BenchFault("The board answered for another image or program.")
        for _ in range(batch):
            ticks, valid, checksum, kept = fields.take(_REPETITION)
            done.ticks.append(ticks)
            done.checksums.add(checksum)
            done.valid &= bool(valid)
            done.kept_to_its_memory &= bool(kept)
        done.peaks = dict(zip(("planned", "method", "temp"), fields.take("III"), strict=True))

    def _outputs(self, pages: list[Reply]) -> tuple[Array, ...]:
        with self.requester.blaming_the_model():
            outputs = tuple(
                fetch_value(self._device, index, pages[at] if at < len(pages) else None)
                for at, index in enumerate(self._method.outputs)
            )
        for at, output in enumerate(outputs):
            # NumPy would take the poison for True.
            if output.dtype == np.bool_ and output.view(np.uint8).max(initial=0) > 1:
                raise self._sanitizer.explain(f"left bytes in output {at} that are no bool")
        return outputs

    def profile(self) -> tuple[tuple[OpCount, ...], bool]:
        """Executes the current call once more, an instruction at a time."""
        instructions = self._method.instructions
        ops: list[OpCount] = []
        valid = self._device.greeting.counts_are_real
        specs: dict[int, TensorSpec] = {}
        next_index = 0 if instructions else -1
        while next_index >= 0:
            stepped = self._step(from_start=not ops, limit=0xFFFF, timed=True)
            for index, ticks, count_valid in stepped.counts:
                ops.append(self._op_count(instructions[index], ticks))
                valid &= bool(count_valid)
            if stepped.event_bytes:
                ops[-1] = replace(ops[-1], events=self._events(stepped.event_bytes))
            next_index = stepped.next_index
            _failures.require_end(self._program, len(ops))
        (reply,) = self.requester.ask((Kind.CHECKSUM, counted_list(self._rules.results)))
        if ops and Fields(reply.body).take("I") != (self._checksum,):
            raise self._sanitizer.explain("gave another result when its operators were timed")
        return tuple(self._with_shapes(op, specs) for op in ops), valid

    def trace(self, before: int | None = None) -> tuple[Step, ...]:
        """Executes the current call, reading the values around every instruction."""
        method = self._method
        computed = {index for each in method.instructions for index in each.outputs}
        steps: list[Step] = []
        next_index = self._step(from_start=True, limit=0).next_index if method.instructions else -1
        while next_index >= 0 and next_index != before:
            instruction = method.instructions[next_index]
            read = self._values_read(instruction, computed)
            with self.requester.blaming_the_model():
                inputs = {index: fetch_value(self._device, index) for index in read}
                next_index = self._step(from_start=False, limit=1).next_index
                outputs = {index: fetch_value(self._device, index) for index in instruction.outputs}
            steps.append(Step(instruction, inputs, outputs))
            _failures.require_end(self._program, len(steps))
        return tuple(steps)

    def deepest(self) -> Instruction | None:
        """Executes the current call, and gives the last instruction to deepen the stack's mark."""
        most, found, steps = 0, None, 0
        next_index = 0 if self._method.instructions else -1
        while next_index >= 0:
            step = self._step_request(from_start=not steps, limit=1)
            stepped, mark = self.requester.ask(step, (Kind.STACK, b""))
            if (used := Fields(mark.body).take("I")[0]) > most:
                most, found = used, self._method.instructions[next_index]
            next_index = _read_steps(stepped).next_index
            _failures.require_end(self._program, steps := steps + 1)
        return found

    def step_up_to(self, index: int) -> Request:
        """Executes the current call up to an instruction, and returns the request for that one."""
        next_index, steps = self._step(from_start=True, limit=0).next_index, 0
        while next_index != index:
            if next_index < 0:
                raise ModelFailure(f"With these inputs, instruction {index} is not reached.")
            next_index = self._step(from_start=False, limit=1).next_index
            _failures.require_end(self._program, steps := steps + 1)
        return self._step_request(from_start=False, limit=1)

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

    def _op_count(self, instruction: Instruction, ticks: int) -> OpCount:
        optimized = instruction.name in self._device.image.optimized_kernels
        return OpCount(
            index=instruction.index,
            name=instruction.name,
            ticks=ticks,
            engine="optimized" if optimized else instruction.engine,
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

    def _step_request(self, *, from_start: bool, limit: int, timed: bool = False) -> Request:
        # A tracer costs a little in every instruction, so only delegates get one.
        traced = timed and bool(self._program.delegates)
        # A trace must see what a call's first repetition did.
        poison = self._rules.poisons[timed]
        return Kind.STEP, struct.pack("<??HB", from_start, traced, limit, poison)

    def _step(self, *, from_start: bool, limit: int, timed: bool = False) -> _Stepped:
        request = self._step_request(from_start=from_start, limit=limit, timed=timed)
        # A process that slept between requests has cold caches, and a small operator then takes
        # ten times as long. So a call travels ahead of the timed steps.
        is_asleep = timed and from_start and self._device.bench.type.cpu == "host"
        ahead = [self._run_request(0, 2)] if is_asleep else []
        return _read_steps(self.requester.ask(*ahead, request)[-1])

    def _events(self, size: int) -> tuple[DelegateEvent, ...]:
        fields = Fields(read_pages(self._device, Kind.EVENTS, size))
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
