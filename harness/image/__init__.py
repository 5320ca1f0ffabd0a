"""Firmware projects, rendered and built."""

from harness.image._image import Image
from harness.image._project import render_project

__all__ = ["Image", "render_project"]
