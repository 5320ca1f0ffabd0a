"""What quantization cost: a data set through the float model, the quantized graph and the board."""

from harness.evaluate._bounds import BoundMissed, Bounds
from harness.evaluate._evaluate import evaluate
from harness.evaluate._evaluation import Evaluation, Layer

__all__ = ["BoundMissed", "Bounds", "Evaluation", "Layer", "evaluate"]
