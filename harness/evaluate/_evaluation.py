"""The result of an evaluation, as text and as JSON."""

from __future__ import annotations

import json
import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from harness._system import JsonFormat
from harness._text import format_table
from harness.verdict import Noise

if TYPE_CHECKING:
    from harness.program import Program
    from harness.verdict import Verdict

# Each stretch is this many times as long as the one before. An error that adds up at random then
# loses 6 dB from one to the next, and half of that is taken for growth.
_FACTOR = 4
_GROWTH_DB = 3
_SHORTEST = 8
_JSON = JsonFormat()
_NO_NOISE_DB = 300
_STAGE_TITLES = {"float": "float model", "quantized": "quantized graph"}


@dataclass(frozen=True)
class Stretch:
    first: int
    last: int
    """`first` and `last` count the samples since the state was reset."""
    snr_db: float


class OverTime:
    """Sums the error of a model with state, by the time since that state was reset."""

    def __init__(self, utterances: Sequence[range]) -> None:
        self._starts = [each.start for each in utterances]
        self._edges = [max(map(len, utterances))]
        while self._edges[0] // _FACTOR >= _SHORTEST:
            self._edges.insert(0, self._edges[0] // _FACTOR)
        self._noise = [Noise() for _ in self._edges]

    def add(
        self, numbers: range, actual: Sequence[Any], floats: Sequence[Any], quantizations: Any
    ) -> None:
        for number, got, wanted in zip(numbers, actual, floats, strict=True):
            since = number - self._starts[bisect_right(self._starts, number) - 1]
            self._noise[bisect_right(self._edges, since)].add(got, wanted, quantizations)

    def stretches(self) -> tuple[Stretch, ...]:
        return tuple(
            Stretch(start, end - 1, noise.snr_db)
            for (start, end), noise in zip(pairwise([0, *self._edges]), self._noise, strict=True)
            if noise.snr_db is not None
        )


def _grows(stretches: Sequence[Stretch]) -> bool:
    return len(stretches) > 1 and stretches[-1].snr_db < stretches[-2].snr_db - _GROWTH_DB


def _over_time_report(stretches: Sequence[Stretch]) -> Iterator[str]:
    if len(stretches) < 2:
        return
    rows = [(f"{each.first:,} to {each.last:,}", f"{each.snr_db:.1f} dB") for each in stretches]
    finding = "The error does not grow with time."
    if _grows(stretches):
        finding = "The error grows with time, and has not settled by the last sample."
    elif stretches[-1].snr_db < stretches[0].snr_db - _GROWTH_DB:
        finding = "The error grows at first, and then settles."
    table = format_table(["samples since a reset", "SNR against float"], rows, right=(0, 1))
    yield f"{table}\n{finding}"


@dataclass(frozen=True)
class Layer:
    """An operator with its weights and its result, and what is fused to it."""

    name: str
    """The path of its module, or its name in the graph if it is in no submodule."""
    operator: str
    source: str
    snr_db: float
    """The SNR of its result against float, including the noise of all layers before it."""
    alone_snr_db: float
    """The SNR of the model's output if only this layer is quantized. The lowest costs most."""
    clipped: float
    """The fraction of its result that is outside its quantized range."""
    cause: str = ""
    """`outlier channel`, `saturated range`, `too little calibration` or `range too wide`."""
    explanation: str = ""
    advice: str = ""


@dataclass(frozen=True)
class Evaluation:
    """What quantization cost. It prints as tables."""

    program: Program
    board: str
    samples: int
    accuracy: Mapping[str, float]
    """The accuracy, or the user's metric, under `float`, `quantized` and `board`.

    It is empty if the data has no labels.
    """
    snr_db: float
    """The SNR of the board's worst output against float, over all samples. NaN if unknown."""
    quantized_snr_db: float
    """The SNR of the quantized graph's worst output against float."""
    verdict: Verdict = field(repr=False)
    """The verdict on the board against its reference, with the runs of the last samples."""
    layers: tuple[Layer, ...] = ()
    """The quantized layers, in the model's order."""
    metric: str = "accuracy"
    notes: tuple[str, ...] = ()
    quantized: bool = True
    """False in a flow that does not quantize, where `quantized` is the exported graph."""
    over_time: tuple[Stretch, ...] = ()
    """For a model with state: the board's SNR, by the time since the state was reset."""

    @property
    def error_grows(self) -> bool:
        """Whether the error is still growing at the end of the longest utterance."""
        return _grows(self.over_time)

    @property
    def worst_layer(self) -> str | None:
        """The name of the layer whose quantization costs most."""
        return self._by_cost[0].name if self.layers else None

    @property
    def _by_cost(self) -> list[Layer]:
        return sorted(self.layers, key=lambda layer: layer.alone_snr_db)

    def score_text(self, value: float) -> str:
        return f"{value:.2%}" if self.metric == "accuracy" else f"{value:.4g}"

    def __str__(self) -> str:
        program = self.program
        title = f"{program.name} ({program.flow}) on {self.board}, {self.samples:,} samples"
        parts = [
            title,
            self._stage_table(),
            *_over_time_report(self.over_time),
            *self._layer_report(),
            *self.notes,
        ]
        return "\n\n".join(parts)

    def _stage_table(self) -> str:
        snrs = {"float": math.nan, "quantized": self.quantized_snr_db, "board": self.snr_db}
        rows = [
            (
                _STAGE_TITLES.get(stage, self.board),
                self.score_text(self.accuracy[stage]) if stage in self.accuracy else "-",
                _decibel_text(snr),
            )
            for stage, snr in snrs.items()
            if stage != "quantized" or self.quantized
        ]
        return format_table(["stage", self.metric, "SNR against float"], rows, right=(1, 2))

    def _layer_report(self) -> list[str]:
        if not self.layers:
            return []
        worst = self._by_cost[0]
        header = ["layer", "operator", "SNR so far", "output SNR if alone", "clipped", ""]
        rows = [
            (
                layer.name,
                layer.operator,
                _decibel_text(layer.snr_db),
                _decibel_text(layer.alone_snr_db),
                f"{layer.clipped:.1%}",
                ", ".join(filter(None, ["worst" if layer is worst else "", layer.cause])),
            )
            for layer in self.layers
        ]
        place = ", ".join(filter(None, [worst.operator, worst.source]))
        lines = [f"Most precision is lost in layer {worst.name} ({place}). {worst.explanation}"]
        lines += [f"To fix it: {worst.advice}"] if worst.advice else []
        return [format_table(header, rows, right=(2, 3, 4)), "\n".join(lines).rstrip()]

    def to_json(self) -> str:
        document = {
            "model": self.program.name,
            "flow": self.program.flow,
            "board": self.board,
            "samples": self.samples,
            "metric": self.metric,
            "accuracy": {stage: _finite(value) for stage, value in self.accuracy.items()},
            "snr_db": _finite(self.snr_db),
            "quantized_snr_db": _finite(self.quantized_snr_db),
            "worst_layer": self.worst_layer,
            "layers": list(map(asdict, self.layers)),
            "over_time": list(map(asdict, self.over_time)),
            "error_grows": self.error_grows,
            "notes": self.notes,
            "warnings": self.verdict.warnings,
            "unchecked": self.verdict.unchecked,
        }
        return json.dumps(_JSON.stamped(document), indent=2, allow_nan=False)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _decibel_text(value: float) -> str:
    if math.isnan(value):
        return "-"
    return "exact" if value > _NO_NOISE_DB else f"{value:.1f} dB"
