"""Networks with the trained weights of ExecuTorch's examples, which this project does not hold.

docs/suites.md says what the folder named by ET_HIL_REAL_MODELS must contain.
"""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from harness.models import zoo
from harness.models.cifarnet import CifarNet
from harness.models.mlperf_tiny import DsCnn

FOLDER = os.environ.get("ET_HIL_REAL_MODELS")

pytestmark = pytest.mark.skipif(not FOLDER, reason="ET_HIL_REAL_MODELS names no folder of weights")


def with_weights(model, file):
    with np.load(Path(FOLDER).expanduser() / file) as weights:
        model.load_state_dict({name: torch.from_numpy(weights[name]) for name in weights})
    return model.eval()


def test_keyword_spotter_gets_every_word(check_model, flow):
    with np.load(Path(FOLDER).expanduser() / "kws_samples.npz") as words:
        samples = [(word,) for word in torch.from_numpy(words["mfcc"]).split(1)]
        labels = words["label"].tolist()
    model = with_weights(DsCnn(), "kws_weights.npz")
    check_model(
        model, samples, flow=flow, name="kws", accelerated=True, labels=labels, min_accuracy=1.0
    )


@pytest.mark.parametrize("output", ["softmax", "logits"])
def test_trained_cifarnet(check_model, flow, output):
    model = with_weights(CifarNet(softmax=output == "softmax"), "cifarnet_weights.npz")
    samples = zoo.case("cifarnet").samples(4)
    check_model(model, samples, flow=flow, name=f"cifarnet-trained-{output}", accelerated=True)
