"""What a message says of adapt=True has been tried on that model."""

import re

import pytest
import torch
from torch import nn

from harness import ModelFailure
from harness.evaluate import evaluate
from harness.run import open_board
from harness.verdict import Tolerance
from tests.support.labs import needs_m33_runtime
from tests.support.projects import PYTEST, run
from tests.support.small_models import noise, seeded

pytestmark = needs_m33_runtime

TESTS = """
import pytest, torch
from torch import nn

def slow():
    return nn.Sequential(nn.Conv1d(6, 16, 5), nn.ReLU()), torch.randn(1, 6, 32)

def wrong():
    return nn.ConvTranspose2d(4, 4, 4, 2, 1), torch.randn(1, 4, 4, 4)

def test_slow(check_model):
    check_model(*slow(), flow="cmsis-nn")

def test_adapted(check_model):
    check_model(*slow(), flow="cmsis-nn", adapt=True, profile=True)

def test_known_to_be_slow(check_model):
    check_model(*slow(), flow="cmsis-nn", not_accelerated=["conv1d"])

def test_wrong(check_model):
    check_model(*wrong(), flow="cmsis-nn")

@pytest.mark.xfail
def test_expected(check_model):
    check_model(*wrong(), flow="cmsis-nn")
"""


def test_a_test_is_told_what_adapt_does(tmp_path):
    (tmp_path / "test_mine.py").write_text(TESTS)
    _, text = run(*PYTEST, "--board", "qemu-m33", "--xfail-tb", "-rx", cwd=tmp_path)
    assert "1 failed, 3 passed, 1 xfailed, 1 warning" in text, text
    slow = r"9\d% of its time in portable kernels, most of it in Conv1d \(layer 0\).*"
    after, before = re.search(
        slow + r"passes, in (\S+) instructions instead of (\S+),", text
    ).groups()
    assert re.search(rf"test_adapted .* {after} instructions .* of time +conv1d", text)
    assert int(before.replace(",", "")) > 5 * int(after.replace(",", ""))
    cures = re.findall(r"^E +With adapt=True.* passes, .*SNR.*transposed-convolutions", text, re.M)
    assert len(cures) == 1


def test_an_evaluation_that_a_known_bug_stops_says_what_the_board_scores():
    model = seeded(lambda: nn.Sequential(nn.Linear(8, 16), nn.Hardswish()))
    images = 12 * noise(40, 8)
    data = [(x, y) for x, y in zip(images.split(1), model(images).argmax(1).split(1), strict=True)]
    with open_board("qemu-m33") as board, torch.no_grad():
        with pytest.raises(
            ModelFailure, match=r"(?s)hardswish.*board scores.*With adapt"
        ) as caught:
            evaluate(board, model, data, flow="cmsis-nn")
        steps = int(re.search(r"give lsb=(\d+)", str(caught.value))[1])
        found = evaluate(board, model, data, flow="cmsis-nn", tolerance=Tolerance(lsb=steps))
    assert f"board scores {found.accuracy['board']:.4g} " in str(caught.value)
