"""Finds what a board lacks, from the tools on this computer to one inference on the chip."""

from harness.doctor._examination import examine, examine_installs
from harness.doctor._finding import Finding

__all__ = ["Finding", "examine", "examine_installs"]
