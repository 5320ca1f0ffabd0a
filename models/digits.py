"""A small CNN trained on scikit-learn's handwritten digits.

The data is the UCI set "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak).
`python -m harness.models.digits OUT.npz` trains it again and prints the held-out accuracy.
"""

from __future__ import annotations

import argparse
import importlib.util
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import nn

from harness.errors import BenchFault

_WEIGHTS = Path(__file__).with_name("digits.npz")
_HOLD_OUT_EVERY = 5
_EPOCHS = 40
_BATCH = 32


class DigitsNet(nn.Module):
    """Takes (N, 1, 8, 8) in [0, 1] and returns ten logits."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 8, 3, padding=1)
        self.conv2 = nn.Conv2d(8, 16, 3, padding=1)
        self.pool = nn.MaxPool2d(2)
        self.fc = nn.Linear(16 * 4 * 4, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.conv1(x).relu()
        x = self.pool(self.conv2(x).relu())
        logits: torch.Tensor = self.fc(x.flatten(1))
        return logits


def trained() -> DigitsNet:
    model = DigitsNet()
    with np.load(_WEIGHTS) as weights:
        model.load_state_dict({name: torch.from_numpy(weights[name]) for name in weights})
    return model.eval()


def data(*, held_out: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """Images and labels. Every fifth of the 1,797 is held out, and training never sees it."""
    table = _table()
    rows = table[(np.arange(len(table)) % _HOLD_OUT_EVERY == 0) == held_out]
    images = torch.tensor(rows[:, :-1] / 16, dtype=torch.float32).view(-1, 1, 8, 8)
    return images, torch.tensor(rows[:, -1], dtype=torch.int64)


def held_out() -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Returns the held-out images and labels as one batch.

    It is meant for `et-hil evaluate digits --data harness.models.digits:held_out`.
    """
    return [data(held_out=True)]


@cache
def _table() -> np.ndarray[tuple[int, ...], np.dtype[np.float64]]:
    # The file is read directly because importing scikit-learn takes over a second.
    package = importlib.util.find_spec("sklearn")
    if package is None or package.origin is None:
        raise BenchFault("The digits come with scikit-learn.", hint="pip install scikit-learn")
    return np.loadtxt(Path(package.origin).parent / "datasets/data/digits.csv.gz", delimiter=",")


def accuracy(model: nn.Module) -> float:
    """Returns the model's accuracy on the held-out images."""
    images, labels = data(held_out=True)
    with torch.no_grad():
        return float((model(images).argmax(1) == labels).float().mean())


def train(epochs: int = _EPOCHS) -> DigitsNet:
    images, labels = data(held_out=False)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = DigitsNet()
        optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
        for _ in range(epochs):
            for batch in torch.randperm(len(labels)).chunk(len(labels) // _BATCH):
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
                torch.autograd.backward(loss)
                optimizer.step()
    return model.eval()


def _main() -> None:
    parser = argparse.ArgumentParser(description="Train the digits model.")
    parser.add_argument("out", type=Path, help="the .npz file for its weights")
    out = parser.parse_args().out
    model = train()
    np.savez(out, **{name: value.numpy() for name, value in model.state_dict().items()})
    print(f"Held-out accuracy: {accuracy(model):.1%}")


if __name__ == "__main__":
    _main()
