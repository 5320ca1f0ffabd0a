"""A stream's loop, closed around a program or around the float model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from harness._graphs import repeatably
from harness.errors import ModelFailure
from harness.program._program import Program
from harness.program.pte import Array, TensorSpec, is_tensor, real_values, to_numpy, to_torch
from harness.program.samples import (
    Loop,
    StoredSamples,
    Stream,
    leaves,
    store,
    value_names,
)

Samples = Sequence[tuple[Any, ...]]


class ClosedLoop:
    """Makes each sample of a program from the outputs of the one before."""

    def __init__(self, stream: Stream, program: Program, method: Any, samples: Samples) -> None:
        if not isinstance(method, str | None):
            raise ModelFailure(
                "feedback and resets are for one method, and method= is a list.",
                hint="Name one method.",
            )
        self._loop, self._method = Loop(stream, program, samples[0]), program.method(method)
        self.utterances = stream.utterances(len(samples))
        self._starts = {each.start for each in self.utterances}
        self.samples = self._loop.completed(samples)
        """Each as it would be at the start of an utterance."""
        program.prepare_inputs(self.samples[0], method)
        ahead = len(program.written_inputs(method))
        positions = self._loop.positions(program.output_names(method)[ahead:])
        self.positions = {given: ahead + returned for given, returned in positions.items()}
        """From each of the program's inputs that is fed back, to its output."""
        for given, returned in self.positions.items():
            takes, gives = self._specs(given, returned)
            if not _goes_into(gives, takes):
                raise _misfit(self._loop.names[given], takes, returned - ahead, gives)

    def sample(self, number: int, before: Sequence[Array] | None) -> tuple[Any, ...]:
        """`before` is the outputs of the sample before it."""
        if before is None or number in self._starts or not self.positions:
            return self.samples[number]
        values = {}
        for given, returned in self.positions.items():
            gives = self._specs(given, returned)[1]
            values[given] = real_values(before[returned], gives.quantization)
        return self._loop.fed(self.samples[number], values)

    def feeding(
        self, had: list[tuple[Any, ...]], start: int, before: Sequence[Array] | None
    ) -> Callable[[int, Any], tuple[Any, ...]]:
        """A `feed` for a board's run of the samples from `start` on, which it notes in `had`."""

        def feed(number: int, run: Any) -> tuple[Any, ...]:
            had[number] = self.sample(start + number, run.outputs)
            return had[number]

        had[0] = self.sample(start, before)
        return feed

    def _specs(self, given: int, returned: int) -> tuple[Any, Any]:
        method = self._method
        return method.values[method.inputs[given]], method.values[method.outputs[returned]]


def in_float(stream: Stream, model: Any, samples: Samples) -> Samples:
    """The samples of a stream, each with the state that the float model has reached by then."""
    if not stream.feedback:
        return samples
    if isinstance(model, Program):
        model = model._require_model("float model", "Give the module.").source.model
    frames = _float_frames(stream, model, samples)
    if not isinstance(samples, StoredSamples):
        return list(frames)
    return store(frames, samples.labels)


def _float_frames(stream: Stream, model: Any, samples: Samples) -> Iterator[tuple[Any, ...]]:
    import torch

    from harness.program.compiler import copy_module

    loop = Loop(stream, model, samples[0])
    completed = loop.completed(samples)
    module = model.module(check_guards=False) if hasattr(model, "range_constraints") else model
    for utterance in stream.utterances(len(samples)):
        fresh, state = copy_module(module), dict[int, Any]()
        fresh = fresh if isinstance(fresh, torch.fx.GraphModule) else fresh.eval()
        for number in utterance:
            yield (sample := loop.fed(completed[number], state))
            given = leaves(sample)
            own = loop.fed(sample, {n: to_torch(x) for n, x in enumerate(given) if is_tensor(x)})
            try:
                with repeatably(), torch.no_grad():
                    result = fresh(*own, **own.kwargs)
            except Exception as error:  # The user's own code may raise anything.
                raise ModelFailure(
                    f"The float model fails on sample {number}: {type(error).__name__}: {error}",
                    hint="Call the model on that sample in plain PyTorch.",
                ) from error
            outputs = leaves(result)
            names = [name or f"output{n}" for n, name in enumerate(value_names(result))]
            for position, returned in loop.positions(names).items():
                takes, gives = _spec_of(given[position]), _spec_of(outputs[returned])
                if not _goes_into(gives, takes):
                    raise _misfit(loop.names[position], takes, returned, gives)
                state[position] = to_numpy(outputs[returned])


def _spec_of(value: Any) -> TensorSpec | None:
    return (
        TensorSpec(to_numpy(value).dtype.name, tuple(value.shape), ()) if is_tensor(value) else None
    )


def _goes_into(gives: Any, takes: Any) -> bool:
    if not (isinstance(gives, TensorSpec) and isinstance(takes, TensorSpec)):
        return False
    kinds = {"float32" if each.quantization else each.dtype for each in (gives, takes)}
    return len(kinds) == 1 and (gives.shape == takes.shape or gives.dynamic or takes.dynamic)


def _misfit(name: str, takes: Any, output: int, gives: Any) -> ModelFailure:
    takes, gives = (x if isinstance(x, TensorSpec) else "no tensor" for x in (takes, gives))
    return ModelFailure(
        f"Output {output} is {gives}, and cannot be fed back to {name}, which is {takes}.",
        hint="Check feedback. Outputs are numbered from 0.",
    )
