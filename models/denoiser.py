"""A streaming noise suppressor: for each frame of band energies, a gain for each band."""

from __future__ import annotations

import torch
from torch import nn

BANDS = 16
HIDDEN = 32


class GruCell(nn.Module):
    """One step of a GRU, in operators that CMSIS-NN has. It takes the weights of PyTorch's own."""

    def __init__(self, trained: nn.GRUCell | nn.GRU) -> None:
        super().__init__()
        # A GRU names them as a cell does, with "_l0" at the end.
        given = {name.removesuffix("_l0"): value for name, value in trained.state_dict().items()}
        if not given.keys() <= {"weight_ih", "weight_hh", "bias_ih", "bias_hh"}:
            raise ValueError("A GruCell is one layer, in one direction.")
        self.from_input, self.from_state = (
            nn.ModuleList(_gates(given[f"weight_{side}"], given.get(f"bias_{side}")))
            for side in ("ih", "hh")
        )

    def forward(self, x: torch.Tensor, h: torch.Tensor) -> torch.Tensor:
        reset = torch.sigmoid(self.from_input[0](x) + self.from_state[0](h))
        keep = torch.sigmoid(self.from_input[1](x) + self.from_state[1](h))
        new = torch.tanh(self.from_input[2](x) + reset * self.from_state[2](h))
        return new + keep * (h - new)


def _gates(weight: torch.Tensor, bias: torch.Tensor | None) -> list[nn.Linear]:
    gates = [nn.Linear(weight.shape[1], len(weight) // 3, bias is not None) for _ in range(3)]
    for number, gate in enumerate(gates):
        rows = slice(number * gate.out_features, (number + 1) * gate.out_features)
        gate.load_state_dict(
            {"weight": weight[rows]} | ({} if bias is None else {"bias": bias[rows]})
        )
    return gates


class Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Linear(BANDS, HIDDEN)
        self.gru = GruCell(nn.GRUCell(HIDDEN, HIDDEN))
        self.gains = nn.Linear(HIDDEN, BANDS)

    def forward(self, x: torch.Tensor, h: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        h = self.gru(self.features(x).relu(), h)
        return torch.sigmoid(self.gains(h)), h


def example() -> tuple[torch.Tensor, torch.Tensor]:
    return 2 * torch.randn(1, BANDS), torch.rand(1, HIDDEN) - 0.5
