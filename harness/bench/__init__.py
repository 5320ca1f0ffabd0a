"""Latency of models and operators, side by side over shapes and flows."""

from harness.bench._against import changes_table, judge_against, verdict_against
from harness.bench._etdump import etdump_of
from harness.bench._files import dated_folder, write_results, writing_in
from harness.bench._json import from_json, read_json, to_json
from harness.bench._measurement import EventTiming, Measurement, OperatorTiming
from harness.bench._results import as_results
from harness.bench._statistics import Statistics, summarize
from harness.bench._subject import Subject, subjects_named, subjects_of
from harness.bench._sweep import Outcome, SweepOptions, sweep
from harness.bench._table import operator_table, table
from harness.program import inputs_for_model, load_model, load_named, sample_for

__all__ = [
    "EventTiming",
    "Measurement",
    "OperatorTiming",
    "Outcome",
    "Statistics",
    "Subject",
    "SweepOptions",
    "as_results",
    "changes_table",
    "dated_folder",
    "etdump_of",
    "from_json",
    "inputs_for_model",
    "judge_against",
    "load_model",
    "load_named",
    "operator_table",
    "read_json",
    "sample_for",
    "subjects_named",
    "subjects_of",
    "summarize",
    "sweep",
    "table",
    "to_json",
    "verdict_against",
    "write_results",
    "writing_in",
]
