"""What is kept of each run: the history, the baseline, the gate and the report."""

from harness.record._text import csv_cell, markdown_cell

__all__ = ["csv_cell", "markdown_cell"]
