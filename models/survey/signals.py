"""Networks for sound, time series and tables."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from harness.models.survey._blocks import (
    Apply,
    Architecture,
    head,
    last_step,
    residual,
    unit,
    unit_1d,
)


def _separable_cnn() -> nn.Module:
    blocks = [each for _ in range(2) for each in (unit(16, 16, groups=16), unit(16, 16, 1))]
    return nn.Sequential(unit(1, 16, 5, 2), *blocks, head(16, 12))


def _bc_resnet() -> nn.Module:
    over_bands = nn.Sequential(
        nn.Conv2d(8, 8, (3, 1), padding=(1, 0), groups=8),
        Apply(lambda x: x.reshape(-1, 8 * 4, 2, 20)),
        nn.BatchNorm2d(8 * 4),
        Apply(lambda x: x.reshape(-1, 8, 8, 20)),
    )
    over_time = residual(
        Apply(lambda x: x.mean(2, keepdim=True)),
        nn.Conv2d(8, 8, (1, 3), padding=(0, 2), dilation=(1, 2), groups=8),
        nn.SiLU(),
        nn.Conv2d(8, 8, 1),
    )
    return nn.Sequential(unit(1, 8, 5, 2), residual(over_bands, over_time), nn.ReLU(), head(8))


def _tc_resnet() -> nn.Module:
    body = unit_1d(12, 24, 9, 2), unit_1d(24, 24, 9, activation=nn.Identity)
    block = residual(*body, skip=unit_1d(12, 24, 1, 2, nn.Identity))
    end = nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(24, 12)
    return nn.Sequential(unit_1d(20, 12, 3), block, *end)


def _tcn() -> nn.Module:
    blocks = (
        residual(nn.ConstantPad1d((2 * step, 0), 0), nn.Conv1d(16, 16, 3, dilation=step), nn.ReLU())
        for step in (1, 2, 4)
    )
    return nn.Sequential(
        nn.Conv1d(4, 16, 1), *blocks, Apply(lambda x: x[..., -1]), nn.Linear(16, 5)
    )


def _crnn() -> nn.Module:
    to_frames = Apply(lambda x: x.permute(0, 3, 1, 2).flatten(2))
    gru = nn.GRU(32, 24, batch_first=True)
    return nn.Sequential(
        unit(1, 8), nn.MaxPool2d(4), to_frames, gru, last_step(), nn.Linear(24, 10)
    )


class _VoiceDetector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.score = nn.LSTM(24, 32, batch_first=True), nn.Linear(32, 1)

    def forward(self, frame: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, ...]:
        features, state = self.lstm(frame, (h, c))
        return self.score(features).sigmoid(), *state


class _KeywordTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.classify = nn.Linear(10, 32), nn.Linear(32, 12)
        self.positions = nn.Parameter(torch.randn(12, 32) / 4)
        self.encoder = nn.TransformerEncoderLayer(32, 2, 64, activation="gelu", batch_first=True)

    def forward(self, frames: Tensor) -> Tensor:
        scores: Tensor = self.classify(self.encoder(self.embed(frames) + self.positions)[:, 0])
        return scores


def _motion_cnn() -> nn.Module:
    first = nn.Conv1d(6, 16, 5), nn.ReLU(), nn.MaxPool1d(2)
    second = nn.Conv1d(16, 16, 5), nn.ReLU(), nn.MaxPool1d(2)
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(16 * 13, 6), nn.Softmax(-1))


def _dense_autoencoder() -> nn.Module:
    layers = (
        nn.Sequential(nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU())
        for inputs, outputs in ((128, 32), (32, 8), (8, 32))
    )
    return nn.Sequential(*layers, nn.Linear(32, 128))


def _bag_of_words() -> nn.Module:
    words = nn.Embedding(100, 16), Apply(lambda x: x.mean(1))
    return nn.Sequential(*words, nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8), nn.LogSoftmax(1))


ARCHITECTURES: dict[str, Architecture] = {
    "separable-cnn": (_separable_cnn, (1, 1, 25, 10)),
    "bc-resnet": (_bc_resnet, (1, 1, 16, 40)),
    "tc-resnet": (_tc_resnet, (1, 20, 32)),
    "tcn": (_tcn, (1, 4, 32)),
    "crnn": (_crnn, (1, 1, 16, 12)),
    "lstm-vad": (_VoiceDetector, (1, 1, 24), (1, 1, 32), (1, 1, 32)),
    "keyword-transformer": (_KeywordTransformer, (1, 12, 10)),
    "motion-cnn": (_motion_cnn, (1, 6, 64)),
    "dense-autoencoder": (_dense_autoencoder, (1, 128)),
    "bag-of-words": (_bag_of_words, (1, 8)),
}
