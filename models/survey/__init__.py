"""Small versions of the architectures that people put on a microcontroller, written the usual way.

Each is a function that makes the model, with the shapes of its inputs.
"""

from harness.models.survey import further, signals, vision
from harness.models.survey._blocks import Architecture

FIRST: dict[str, Architecture] = {**signals.ARCHITECTURES, **vision.ARCHITECTURES}
"""Those that the adaptations were developed with."""
FURTHER: dict[str, Architecture] = further.ARCHITECTURES
"""Those that were written afterwards."""
