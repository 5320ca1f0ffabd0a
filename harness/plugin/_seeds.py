"""Every test that uses the fixtures gets the same random numbers in every run, in any order."""

from __future__ import annotations

import argparse
import random
import sys
import zlib

import pytest

from harness.plugin._observations import SEED, UPSTREAM_FIXTURE, our_fixtures


def _seed_number(text: str) -> int:
    if not text.isdecimal() or int(text) >= 1 << 32:
        raise argparse.ArgumentTypeError(f"give a whole number from 0 to {(1 << 32) - 1}")
    return int(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("executorch-hil").addoption(
        "--hil-seed",
        dest="hil_seed",
        metavar="N",
        type=_seed_number,
        help="seed every test with N (default: each with a number made from its name)",
    )


def seed_of(item: pytest.Item) -> int:
    chosen: int | None = item.config.option.hil_seed
    return zlib.crc32(item.nodeid.encode(errors="replace")) if chosen is None else chosen


@pytest.fixture
def hil_seed(request: pytest.FixtureRequest) -> int:
    """This test's seed. PyTorch, NumPy and `random` start from it."""
    return seed_of(request.node)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    # ExecuTorch's own tests seed themselves.
    if our_fixtures(item) - {UPSTREAM_FIXTURE}:
        item.stash[SEED] = seed_of(item)
        # Not the test's own seed, or a fixture's first tensor would equal the test's first.
        _seed_generators(item, item.stash[SEED] ^ 1)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    # Again, since shared fixtures draw numbers only in the first test that needs them.
    if SEED in item.stash:
        _seed_generators(item, item.stash[SEED])


def _seed_generators(item: pytest.Item, seed: int) -> None:
    import numpy as np

    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules or our_fixtures(item) != {"board"}:
        import torch

        torch.default_generator.manual_seed(seed)
