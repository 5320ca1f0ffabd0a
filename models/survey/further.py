"""A dozen networks that were written after the adaptations, to see how far those carry."""

from __future__ import annotations

from functools import partial

import torch
from torch import nn

from harness.models.survey._blocks import (
    Apply,
    Architecture,
    Parallel,
    gated,
    head,
    residual,
    side_by_side,
    unit,
    unit_1d,
)


def _matchboxnet() -> nn.Module:
    def separable(size: int) -> nn.Module:
        depthwise = nn.Conv1d(24, 24, size, padding="same", groups=24)
        return nn.Sequential(depthwise, unit_1d(24, 24, 1, activation=nn.Identity))

    block = residual(separable(13), nn.ReLU(), nn.Dropout(), separable(13), skip=unit_1d(24, 24, 1))
    end = nn.ReLU(), nn.Conv1d(24, 12, 1), Apply(lambda x: x.mean(-1))
    return nn.Sequential(unit_1d(16, 24, 11, 2), block, *end)


def _wavenet() -> nn.Module:
    def layer(step: int) -> nn.Module:
        paths = (
            nn.Sequential(nn.Conv1d(16, 16, 2, dilation=step), activation())
            for activation in (nn.Tanh, nn.Sigmoid)
        )
        causal = nn.ConstantPad1d((step, 0), 0)
        return residual(causal, Parallel(torch.mul, *paths), nn.Conv1d(16, 16, 1))

    return nn.Sequential(nn.Conv1d(1, 16, 1), layer(1), layer(2), nn.Conv1d(16, 1, 1))


def _ecg_se_net() -> nn.Module:
    squeeze = Apply(lambda x: x.mean(2)), nn.Linear(16, 4), nn.ReLU()
    excite = gated(*squeeze, nn.Linear(4, 16), nn.Sigmoid(), Apply(lambda x: x.unsqueeze(2)))
    body = unit_1d(2, 16, 7, 2, nn.ELU), nn.AvgPool1d(2), unit_1d(16, 16, 5, 1, nn.ELU), excite
    return nn.Sequential(*body, nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(16, 5))


def _conv_bilstm() -> nn.Module:
    lstm = nn.LSTM(16, 16, batch_first=True, bidirectional=True)
    to_frames, pooled = Apply(lambda x: x.transpose(1, 2)), Apply(lambda both: both[0].mean(1))
    return nn.Sequential(unit_1d(3, 16, 9, 8), to_frames, lstm, pooled, nn.Linear(32, 6))


def _eegnet() -> nn.Module:
    temporal = nn.Conv2d(1, 8, (1, 16), padding="same", bias=False), nn.BatchNorm2d(8)
    spatial = nn.Conv2d(8, 16, (4, 1), groups=8), nn.BatchNorm2d(16), nn.ELU(), nn.AvgPool2d((1, 4))
    separable = nn.Conv2d(16, 16, (1, 8), padding="same", groups=16), unit(16, 16, 1, 1, 1, nn.ELU)
    return nn.Sequential(*temporal, *spatial, *separable, nn.Flatten(), nn.Linear(16 * 8, 4))


def _mlp_mixer() -> nn.Module:
    def mlp(size: int) -> nn.Module:
        return nn.Sequential(nn.Linear(size, 48), nn.GELU(), nn.Linear(48, size))

    swap = Apply(lambda x: x.transpose(1, 2))
    patches = nn.Conv2d(3, 24, 4, 4), nn.Flatten(2), swap
    mixing = residual(nn.LayerNorm(24), swap, mlp(16), swap), residual(nn.LayerNorm(24), mlp(24))
    return nn.Sequential(*patches, *mixing, Apply(lambda x: x.mean(1)), nn.Linear(24, 10))


def _tiny_yolo() -> nn.Module:
    leaky = partial(nn.LeakyReLU, 0.1)
    coarse = nn.Sequential(
        nn.MaxPool2d(2), unit(16, 16, activation=leaky), nn.Upsample(scale_factor=2)
    )
    stem = unit(3, 8, activation=leaky), nn.MaxPool2d(2), unit(8, 16, activation=leaky)
    return nn.Sequential(*stem, side_by_side(nn.Identity(), coarse), nn.Conv2d(32, 18, 1))


def _densenet() -> nn.Module:
    def layer(inputs: int) -> nn.Module:
        grown = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(), nn.Conv2d(inputs, 8, 3, padding=1))
        return side_by_side(nn.Identity(), grown)

    end = nn.BatchNorm2d(24), nn.ReLU(), head(24)
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), layer(8), layer(16), *end)


def _inception() -> nn.Module:
    pooled = nn.Sequential(nn.MaxPool2d(3, 1, 1), unit(16, 8, 1))
    mixed = side_by_side(unit(16, 8, 1), nn.Sequential(unit(16, 8, 1), unit(8, 8)), pooled)
    return nn.Sequential(unit(3, 16), nn.MaxPool2d(2), mixed, head(24))


def _espcn() -> nn.Module:
    features = (
        nn.Conv2d(1, 16, 5, padding=2),
        nn.Tanh(),
        nn.Conv2d(16, 8, 3, padding=1),
        nn.PReLU(8),
    )
    return nn.Sequential(*features, nn.Conv2d(8, 4, 3, padding=1), nn.PixelShuffle(2))


def _dcgan() -> nn.Module:
    seed = nn.Linear(16, 16 * 3 * 3), nn.Unflatten(1, (16, 3, 3))
    doubled = nn.ConvTranspose2d(16, 16, 4, 2, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU(True)
    return nn.Sequential(*seed, *doubled, nn.ConvTranspose2d(16, 1, 4, 2, 1), nn.Tanh())


def _convnext() -> nn.Module:
    block = residual(
        nn.Conv2d(16, 16, 7, padding=3, groups=16),
        Apply(lambda x: x.permute(0, 2, 3, 1)),
        *(nn.LayerNorm(16), nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16)),
        Apply(lambda x: x.permute(0, 3, 1, 2)),
    )
    return nn.Sequential(nn.Conv2d(3, 16, 4, 4), block, head(16))


ARCHITECTURES: dict[str, Architecture] = {
    "matchboxnet": (_matchboxnet, (1, 16, 48)),
    "wavenet": (_wavenet, (1, 1, 48)),
    "ecg-se-net": (_ecg_se_net, (1, 2, 128)),
    "conv-bilstm": (_conv_bilstm, (1, 3, 16)),
    "eegnet": (_eegnet, (1, 1, 4, 32)),
    "mlp-mixer": (_mlp_mixer, (1, 3, 16, 16)),
    "tiny-yolo": (_tiny_yolo, (1, 3, 24, 24)),
    "densenet": (_densenet, (1, 3, 20, 20)),
    "inception": (_inception, (1, 3, 16, 16)),
    "espcn": (_espcn, (1, 1, 12, 12)),
    "dcgan": (_dcgan, (1, 16)),
    "convnext": (_convnext, (1, 3, 24, 24)),
}
