"""CifarNet, the network of NXP's ExecuTorch example."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional


class CifarNet(nn.Module):
    """Takes (1, 3, 32, 32) in [-1, 1]. NXP's trained weights load into it.

    With `softmax=False` it returns the logits, which do not saturate and so hide no error.
    """

    def __init__(self, *, softmax: bool = True) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 32, 5)
        self.conv2 = nn.Conv2d(32, 32, 5)
        self.conv3 = nn.Conv2d(32, 64, 5)
        self.fc = nn.Linear(1024, 10)
        self._softmax = softmax

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for convolution, window in ((self.conv1, 2), (self.conv2, 2), (self.conv3, 1)):
            x = convolution(functional.pad(x, (2, 2, 2, 2)))
            x = functional.max_pool2d(x, window, stride=2)
        logits: torch.Tensor = self.fc(x.flatten(1))
        return logits.softmax(1) if self._softmax else logits
