"""Latency of models and operators, side by side over shapes and flows."""

from harness.bench._files import dated_folder, write_results
from harness.bench._json import from_json, read_json, to_json
from harness.bench._measurement import EventTiming, Measurement, OperatorTiming
from harness.bench._statistics import Statistics, summarize
from harness.bench._subject import Subject, subjects_named, subjects_of
from harness.bench._sweep import Outcome, sweep
from harness.bench._table import operator_table, table

__all__ = [
    "EventTiming",
    "Measurement",
    "OperatorTiming",
    "Outcome",
    "Statistics",
    "Subject",
    "dated_folder",
    "from_json",
    "operator_table",
    "read_json",
    "subjects_named",
    "subjects_of",
    "summarize",
    "sweep",
    "table",
    "to_json",
    "write_results",
]
