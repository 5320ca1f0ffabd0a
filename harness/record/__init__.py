"""What is kept of each run: the history, the baseline, the gate and the report."""

from harness._text import csv_cell, markdown_cell
from harness.record._baseline import Baseline, baseline_of
from harness.record._baseline_file import read_baseline, write_baseline
from harness.record._describe import as_markdown, as_text
from harness.record._gate import Comparison, Finding
from harness.record._history import Entry, History
from harness.record._observe import observe
from harness.record._report import write_report
from harness.record._result import Conditions, Operator, Origin, Result, RunRecord, Status
from harness.record._review import Review, compare_runs, review
from harness.record._start import new_run

__all__ = [
    "Baseline",
    "Comparison",
    "Conditions",
    "Entry",
    "Finding",
    "History",
    "Operator",
    "Origin",
    "Result",
    "Review",
    "RunRecord",
    "Status",
    "as_markdown",
    "as_text",
    "baseline_of",
    "compare_runs",
    "csv_cell",
    "markdown_cell",
    "new_run",
    "observe",
    "read_baseline",
    "review",
    "write_baseline",
    "write_report",
]
