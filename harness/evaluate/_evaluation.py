"""The result of an evaluation, as text and as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from harness._text import format_table
from harness.evaluate._over_time import Stretch, as_text, grows

if TYPE_CHECKING:
    from harness.program import Program
    from harness.verdict import Verdict

_JSON_VERSION = 1
_NO_NOISE_DB = 300
_STAGE_TITLES = {"float": "float model", "quantized": "quantized graph"}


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
        return grows(self.over_time)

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
            *as_text(self.over_time),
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
                ", ".join(filter(None, ["worst" * (layer is worst), layer.cause])),
            )
            for layer in self.layers
        ]
        place = ", ".join(filter(None, [worst.operator, worst.source]))
        lines = [f"Most precision is lost in layer {worst.name} ({place}). {worst.explanation}"]
        lines += [f"To mend it: {worst.advice}"] if worst.advice else []
        return [format_table(header, rows, right=(2, 3, 4)), "\n".join(lines).rstrip()]

    def to_json(self) -> str:
        document = {
            "version": _JSON_VERSION,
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
        return json.dumps(document, indent=2, allow_nan=False)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _decibel_text(value: float) -> str:
    if math.isnan(value):
        return "-"
    return "exact" if value > _NO_NOISE_DB else f"{value:.1f} dB"
