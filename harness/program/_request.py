"""What a user asks for, and the one way from there to a program."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from os import PathLike
from typing import TYPE_CHECKING, Any

from harness._graphs import quiet
from harness._options import given, takes
from harness.errors import HarnessError, ModelFailure, Unsupported, WrongConversion
from harness.flows import Flow, find_flow
from harness.program._contents import placed_operators, why_fell_back
from harness.program._known_bugs import recognizing_known_bugs
from harness.program._loops import ClosedLoop, Samples, in_float
from harness.program._models import FoundModel, find_model, is_code, load_named
from harness.program._options import CompileOptions, FlowOptions, ModelAndInputs
from harness.program._program import Program, is_compiled, read_program
from harness.program.compiler import adapted_by, as_claims
from harness.program.samples import (
    Example,
    Loop,
    StoredSamples,
    Stream,
    as_samples,
    inputs_for_model,
    inputs_for_program,
    is_data_loader,
    leaves,
    load_batches,
    load_sample,
    parse_shapes,
    read_batches,
    sample_for,
)

if TYPE_CHECKING:
    from harness.lab import BoardType
    from harness.program.compiler import Source


# More are checked with each test, on its own samples.
_SAMPLES_FOR_CONVERSION = 2
_MOST_CALIBRATING = 256
_DATA_HINT = (
    "Give FILE.py:NAME or MODULE:NAME, where NAME is a DataLoader or a function that returns "
    "batches; or a file whose arrays have a row for each sample."
)


@dataclass(frozen=True, kw_only=True)
class Request(ModelAndInputs):
    """A model, its samples, a flow, a board and options. Fixtures and commands only build one.

    It takes the arguments of `compile_model`.
    """

    board: BoardType | None = None
    """The kind of board that it is for, which decides the flows and the CPU."""
    weights: str = "sram"
    """Where that board keeps the program: "sram" or "flash"."""
    default_flow: Flow | str = "float"
    """Taken without `flow`. Unlike `flow`, it may come with a program that is compiled."""
    example: tuple[Any, ...] | None = None
    """What the model is exported with, if `inputs` is a data set (default: its own example)."""
    most_calibrating: int | None = None
    """Without `calibration`, at most so many of a data set's samples calibrate."""
    is_cached: bool = True
    """False for a model that will not come again."""

    @cached_property
    def _found(self) -> FoundModel:
        if self.name is not None and not isinstance(self.name, str):
            raise ModelFailure(f"name is {self.name!r}.", hint="Give a string.")
        if not is_compiled(self.model):
            return find_model(self.model)
        program = read_program(self.model, self.name)
        if unusable := given(self, CompileOptions).keys() - {"name"}:
            raise ModelFailure(
                f"{', '.join(sorted(unusable))} cannot apply to {program.name}, which is compiled.",
                hint="Give the model itself, or pass them where it is compiled.",
            )
        return FoundModel(program)

    def loaded(self) -> Request:
        """The same with its model in memory, so that the requests made from it share that."""
        model, example, name = self._found
        inputs = example if self.inputs is None else self.inputs
        name = self.name or name
        return replace(self, model=model, inputs=inputs, name=name, example=self._own_example)

    @cached_property
    def _own_example(self) -> tuple[Any, ...] | None:
        """The model's own example, if the data is a DataLoader or files.

        Tensors are examples already.
        """
        model, example, _ = self._found
        is_data = is_data_loader(self.inputs) or _files_in(self.inputs)
        if self.example is None and example is not None and is_data and not _files_in(example):
            return as_samples(example, model)[0]
        return self.example

    @property
    def _exported_with(self) -> tuple[Any, ...] | None:
        """The example to export with, or None to use the first sample.

        A shape, or the files of one sample, replace the model's own example.
        """
        return None if self.shape is not None or _files_in(self.inputs) else self._own_example

    @cached_property
    def samples(self) -> Samples:
        """Read once, since `inputs` may be an iterator."""
        model, example, name = self._found
        inputs = example if self.inputs is None else self.inputs
        method = self.method if isinstance(self.method, str) else None
        if files := _files_in(inputs):
            if isinstance(model, Program):
                inputs = load_sample(files, model, method)
            else:
                inputs = sample_for(model, files, self._own_example)
        if is_data_loader(inputs):
            inputs = read_batches(inputs, model, self._fitting(self._own_example))
        if self.shape is not None:
            if self.inputs is not None and len(as_samples(inputs, model)) > 1:
                raise ModelFailure(
                    "shape makes random inputs, so the samples that were given would not be run.",
                    hint="Give either the samples or shape.",
                )
            (shapes,) = parse_shapes([self.shape])
            is_program = isinstance(model, Program)
            inputs = (
                inputs_for_program(model, shapes, method)
                if is_program
                else inputs_for_model(shapes, inputs)
            )
        if inputs is None:
            raise ModelFailure(
                f"{self.name or name or getattr(model, 'name', type(model).__name__)} comes "
                "without inputs.",
                hint="Give --shape, such as 1x3x96x96, or --input. In a test, give inputs.",
            )
        samples = as_samples(inputs, model)
        return self._completed(
            samples,
            as_samples(samples if example is None or not self.feedback else example, model)[0],
        )

    def _completed(self, samples: Samples, otherwise: tuple[Any, ...]) -> Samples:
        """Adds the inputs that are fed back.

        If the first sample lacks them, `otherwise` has them.
        """
        if not self.feedback:
            return samples
        first = max(samples[0], otherwise, key=lambda sample: len(leaves(sample)))
        return Loop(self, self._found.model, first).completed(samples)

    def with_data(self, source: Any, labels: str | PathLike[str] | None = None) -> Request:
        """The same, with a data set as its samples. Unless others are given, some calibrate.

        What its samples were until now is the example, so that the program stays the same.
        """
        request = self.loaded()
        has_example = request.inputs is not None or request.shape is not None
        example = request.samples[0] if has_example else None
        data = request._data(source, labels, example)
        samples = request._completed(data, data[0] if example is None else example)
        return replace(
            request, inputs=samples, shape=None, example=example, most_calibrating=_MOST_CALIBRATING
        )

    def _data(
        self,
        source: Any,
        labels: str | PathLike[str] | None,
        example: tuple[Any, ...] | None,
        *,
        only_calibrate: bool = False,
    ) -> StoredSamples:
        """A data set for this model: batches, a file of rows, or FILE.py:NAME."""
        model, fitting = self._found.model, self._fitting(example)
        read = partial(read_batches, model=model, example=fitting, only_calibrate=only_calibrate)
        if isinstance(source, PathLike) or (isinstance(source, str) and not is_code(source)):
            return read(load_batches(source, labels, model, fitting))
        if labels:
            raise ModelFailure(f"--labels does not apply to {source}.", hint="Put them in batches.")
        if not isinstance(source, str):
            return read(source)
        import torch

        batches = load_named(source, "data", _DATA_HINT, lambda _: True)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # A loader that shuffles then calibrates alike on every run.
            return read(batches)

    def _fitting(self, example: tuple[Any, ...] | None) -> Example | None:
        """What data must fit: a program's own inputs, or else that example."""
        model, found = self._found.model, None
        if isinstance(model, Program):
            found = Example.of_program(model, self.method if isinstance(self.method, str) else None)
        elif example is not None:
            is_dynamic = self.dynamic_shapes or getattr(model, "range_constraints", None)
            found = Example.of_sample(example, is_dynamic=bool(is_dynamic))
        return found and replace(found, has_feedback=bool(self.feedback))

    @cached_property
    def program(self) -> Program:
        """Exports a copy of the model in eval mode, and lowers it unless the cache has it."""
        model, _, name = self._found
        program = model if isinstance(model, Program) else self._compiled(model, name)
        if self.feedback:
            self._require_loop(program)
        return program

    def _require_loop(self, program: Program) -> None:
        """Refuses feedback that does not fit the program, even if it is only sized or run once."""
        if self.inputs is None and self.shape is None and self._found.example is None:
            method = self.method if isinstance(self.method, str) else None
            first = inputs_for_program(program, None, method)
        else:
            first = self.samples[0]
        ClosedLoop(Stream(feedback=self.feedback), program, self.method, [first])

    def _compiled(self, model: Any, name: str | None) -> Program:
        flow = find_flow(self.flow or self.default_flow)
        with _naming(self.name or name or type(model).__name__, flow), quiet():
            expected = self.accelerated, self.not_accelerated
            claims = [x if isinstance(x, bool | None) else as_claims(x) for x in expected]
            program = program_of(self.source)
            if self.source.flow.accelerates:
                _require_acceleration(program, self.source.flow, *claims)
            return program

    def _set_up(self, flow: Flow) -> Flow:
        options = given(self, FlowOptions)
        if self.board:
            self.board.flow(flow)
            if self.board.cpu != "host" and "cpu" not in flow.chosen_options:
                options = {"cpu": self.board.cpu, **options}
        known = {
            key: value for key, value in options.items() if key in flow.options and value != ""
        }
        return flow.with_options(**known).for_weights(self.weights)

    @cached_property
    def source(self) -> Source:
        """All that compiling depends on. Only the harness uses it."""
        model, _, name = self._found
        flow = self._set_up(find_flow(self.flow or self.default_flow))
        samples = self._samples_by_method()
        calibration = dict(samples)
        if flow.quantizes or self.calibration is not None:
            calibration["forward"] = self._calibrating(model, samples["forward"])

        if self._exported_with is not None:
            samples["forward"] = [self._exported_with]

        from harness.program.compiler import snapshot

        shapes = _or_named(self.dynamic_shapes)
        source = snapshot(model, self.name or name, flow, samples, calibration, shapes)
        return replace(source, is_cached=self.is_cached)

    def _calibrating(self, model: Any, samples: Samples) -> Samples:
        """The samples to calibrate with.

        Where outputs are fed back, the float model gives the state.
        """
        if self.calibration is None:
            samples = in_float(self, model, samples)
            most = self.most_calibrating
            return samples.spread(most) if most and isinstance(samples, StoredSamples) else samples
        own = self.calibration
        if isinstance(own, str | PathLike) or is_data_loader(own):
            example = samples[0] if self._exported_with is None else self._exported_with
            own = self._data(own, None, example, only_calibrate=True)
        own = as_samples(own, model)
        # reset_at numbers the samples that are run, and not these.
        return in_float(replace(self, reset_at=None), model, self._completed(own, samples[0]))

    def _samples_by_method(self) -> dict[str, Samples]:
        by_method: dict[str, Any] = {"forward": self.samples}
        if not isinstance(self.method, str | None) and len(self.method) == len(self.samples):
            by_method = {"forward": []}
            for method, sample in zip(self.method, self.samples, strict=True):
                by_method.setdefault(method, []).append(sample)
            if not by_method["forward"]:
                raise ModelFailure(
                    "No sample is for forward, which is always exported.",
                    hint="Add one, or compile the model with compile_model and check the Program.",
                )
        further = _or_named(self.methods) or {}
        return by_method | {method: as_samples(inputs) for method, inputs in further.items()}


@takes(Request)
def compile_model(request: Request) -> Program:
    """The program of a `Request` with these fields.

    `inputs` is the example for export. If it is a list of samples or a DataLoader, the first is,
    and all of them calibrate unless `calibration` is given.
    """
    return request.program


def program_of(source: Source) -> Program:
    from harness.program.compiler import compile_source

    with recognizing_known_bugs(source, program_of):
        program = compile_source(source, Program)
        for method, calibrating in source.calibration.items() if program.partitions else ():
            try:
                first = list(islice(calibrating, _SAMPLES_FOR_CONVERSION))
                program.chain(first, method).require_right_conversion()
            except WrongConversion as error:
                error.add("remarks", *program.remarks, adapted_by(program.adaptations))
                raise
    return program


@contextmanager
def _naming(model: str, flow: Flow) -> Iterator[None]:
    try:
        yield
    except HarnessError as error:
        error.about(model, flow.name)
        raise


def _files_in(inputs: Any) -> list[Any]:
    listed = inputs if isinstance(inputs, list) else [inputs]
    return listed if all(isinstance(each, str | PathLike) for each in listed) else []


def _or_named(value: Any) -> Any:
    hint = "Write FILE.py:NAME or MODULE:NAME."
    return load_named(value, "a value", hint, lambda _: True) if isinstance(value, str) else value


def _require_acceleration(program: Program, flow: Flow, wanted: Any, unwanted: Any) -> None:
    try:
        if wanted:
            program.assert_accelerated(() if wanted is True else wanted)
        if slow := program.delegated_operators if unwanted is True else unwanted:
            program.assert_accelerated(not_names=slow)
        delegates = flow.backend.delegate or flow.partitioner is not None
        if wanted is None and unwanted is None and delegates and not program.delegates:
            own = f"in the {flow} flow"
            raise Unsupported(
                f"No part of {program.name} was delegated "
                f"{f'to the {flow.backend.engine}' if flow.backend.delegate else own}. On the CPU: "
                f"{', '.join(program.fallback_operators) or 'only copies and conversions'}.",
                hint="Check shapes and arguments against the partitioner's limits. If this is "
                "expected, say so with not_accelerated=.",
            )
    except ModelFailure as error:
        error.because(kind="not accelerated", culprit="flow", stage="lower")
        with suppress(HarnessError):
            placed = placed_operators(program)
            error.add("diagnosis", *why_fell_back(placed))
            for first in islice((each for each in placed if each.fell_back), 1):
                error.because(operator=first.name, layer=first.layer, source=first.source)
        raise
