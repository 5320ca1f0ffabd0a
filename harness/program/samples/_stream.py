"""Samples that follow each other in time: which outputs are fed back, and where state is reset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any

from harness._options import Flag, option
from harness.errors import ModelFailure
from harness.program.samples._batches import StoredSamples
from harness.program.samples._example import parameters_of
from harness.program.samples._sample import (
    Sample,
    Signature,
    has_keys,
    keywords_of,
    leaves,
    nesting_of,
    with_leaves,
)

_HINT = 'Give {input: output}, each by name or position, such as {"h": 1}.'


def _pair(text: str) -> tuple[str | int, str | int]:
    left, right = (each.strip() for each in text.split("="))
    return _key(left), _key(right)


def _key(text: str) -> str | int:
    return int(text) if text.removeprefix("-").isdecimal() else text


_pair.__name__ = "INPUT=OUTPUT"  # As argparse calls it in an error.


@dataclass(frozen=True, kw_only=True)
class Stream:
    """Which outputs become the next inputs, and when state is reset, as in `check_model`."""

    feedback: Mapping[Any, Any] | Sequence[tuple[Any, Any]] | None = option(
        None,
        "{input: output}, by name or position: that output is the next sample's input",
        Flag("INPUT=OUTPUT", _pair, repeats=True),
    )
    reset_every: int | None = option(
        None, "put all state back to its start after every so many samples", Flag("N", int)
    )
    reset_at: Sequence[int] | None = option(
        None,
        "put all state back to its start before the samples with these numbers",
        Flag("N", int, repeats=True),
    )

    @property
    def is_set(self) -> bool:
        return bool(self.feedback) or self.reset_every is not None or self.reset_at is not None

    def utterances(self, total: int) -> list[range]:
        """The numbers of so many samples, cut wherever the state is reset."""
        every, at = self.reset_every, () if self.reset_at is None else self.reset_at
        if every is not None and not (_is_whole(every) and every > 0):
            raise ModelFailure(f"reset_every is {every!r}.", hint="Give a whole number above 0.")
        numbers = at.tolist() if hasattr(at, "tolist") else at
        if not isinstance(numbers, list | tuple | range | set) or not all(
            _is_whole(number) and 0 <= number <= total for number in numbers
        ):
            raise ModelFailure(
                f"reset_at is {at!r}, and there are {total:,} samples.",
                hint="Give a list with the number of each utterance's first sample, from 0.",
            )
        starts = sorted({*range(0, total, every or total), *map(int, numbers), total})
        return [range(*each) for each in pairwise(starts)]


class Loop:
    """A stream's feedback for one model or program. `first` is the sample that starts it."""

    def __init__(self, stream: Stream, model: Any, first: tuple[Any, ...]) -> None:
        try:
            self._asked = dict(stream.feedback or {})
        except (TypeError, ValueError):
            raise ModelFailure(f"feedback is {stream.feedback!r}.", hint=_HINT) from None
        self._parameters = list(parameters_of(model))
        order, keywords = [*self._parameters, *keywords_of(first)], keywords_of(first)
        self._first = Sample(*first, **{key: keywords[key] for key in order if key in keywords})
        self.names = _names(self._first, self._parameters)
        self._inputs = {key: _found(key, self.names, "input") for key in self._asked}
        self._fed = [position for each in self._inputs.values() for position in each]
        if len(set(self._fed)) < len(self._fed):
            raise ModelFailure("feedback names one input twice.", hint=_HINT)

    def positions(self, outputs: Sequence[str]) -> dict[int, int]:
        """Maps the position of each input that is fed back to that of its output in `outputs`."""
        pairs: dict[int, int] = {}
        for key, inputs in self._inputs.items():
            found = _found(self._asked[key], outputs, "output")
            if not isinstance(self._asked[key], str):
                found = list(range(len(outputs))[found[0] : found[0] + len(inputs)])
            if len(found) != len(inputs):
                raise ModelFailure(
                    f"The input {key!r} has {len(inputs)} tensors, and feedback finds "
                    f"{len(found)} in the output {self._asked[key]!r}.",
                    hint="Feed each tensor back by itself.",
                )
            pairs |= zip(inputs, found, strict=True)
        return pairs

    def completed(self, samples: Sequence[tuple[Any, ...]]) -> Sequence[tuple[Any, ...]]:
        """The samples, each given the first one's value for the inputs that are fed back."""
        if not self._fed:
            return samples
        if isinstance(samples, StoredSamples):
            return samples.changed(self._complete)
        return [self._complete(sample, number) for number, sample in enumerate(samples)]

    def fed(self, sample: tuple[Any, ...], values: Mapping[int, Any]) -> Sample:
        """A completed sample with these values at their positions."""
        return with_leaves(self._first, (values.get(n, x) for n, x in enumerate(leaves(sample))))

    def _complete(self, sample: tuple[Any, ...], number: int) -> Sample:
        given = leaves(sample)
        own = [name for position, name in enumerate(self.names) if position not in self._fed]
        names = self.names if len(given) == len(self.names) else own
        if has_keys(sample):
            tops = {name.partition(".")[0] for name in names}
            names = _names(sample, [each for each in self._parameters if each in tops])
        if len(given) != len(names) or not set(own) <= set(names) <= set(self.names):
            raise ModelFailure(
                f"Sample {number} has {len(given)} input(s), and the first has "
                f"{', '.join(self.names)}.",
                hint=f"Give all of those, or only {', '.join(own) or 'an empty tuple'}.",
            )
        values = dict(zip(self.names, leaves(self._first), strict=True))
        values |= {name: x for name, x in zip(names, given, strict=True) if name in own}
        return with_leaves(self._first, values.values())


def _names(sample: tuple[Any, ...], parameters: list[str]) -> list[str]:
    keywords = {name: nesting_of(value) for name, value in keywords_of(sample).items()}
    return Signature([nesting_of(value) for value in sample], keywords, parameters).input_names


def _found(key: object, names: Sequence[str], side: str) -> list[int]:
    """A name stands for all the tensors that are nested under it."""
    found = [n for n, name in enumerate(names) if f"{name}.".startswith(f"{key}.")]
    if _is_whole(key):
        found = [n for n in range(len(names)) if key in (n, n - len(names))]
    if not found:
        listed = ", ".join(f"{n} ({name})" for n, name in enumerate(names))
        where = "first sample has" if side == "input" else "model returns"
        raise ModelFailure(
            f"feedback names the {side} {key!r}, and the {where} {listed or 'none'}.",
            hint="Name one of those. The first sample must have the value that starts the loop.",
        )
    return found


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
