"""The `bench` fixture."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import pytest

from harness.plugin._observer import MEASURED

if TYPE_CHECKING:
    from harness.bench import Measurement
    from harness.run import Board


@pytest.fixture
def bench(request: pytest.FixtureRequest, board: Board) -> Callable[..., list[Measurement]]:
    """`bench(model, inputs, shapes=, flows=, repeat=, ...)` times and checks it in each flow."""
    from harness.plugin._bench_call import measure_on_board

    measured: list[Measurement] = []
    request.node.stash[MEASURED] = measured
    return partial(measure_on_board, request.node, board, measured)
