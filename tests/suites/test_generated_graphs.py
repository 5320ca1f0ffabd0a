"""Graphs that nobody wrote. `--hil-seed` gives others."""

import pytest


@pytest.mark.parametrize("graphs", [4, pytest.param(200, marks=pytest.mark.full)])
def test_generated_graphs(fuzz, flow, graphs):
    assert fuzz(flow=flow, graphs=graphs).passed
