"""Finds what a board lacks, from the tools on this computer to one inference on the chip."""

from harness.doctor._examination import examine, examine_installs

__all__ = ["examine", "examine_installs"]
