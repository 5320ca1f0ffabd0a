"""Latency of models and operators, side by side over shapes and flows."""

from harness.bench._against import (
    Against,
    changes_table,
    judge_against,
    unfairness,
    verdict_against,
)
from harness.bench._files import claim_folder, clear_for_inspector, dated_folder, write_results
from harness.bench._grid import as_point, family_names, require_valid_point, subjects_on_grid
from harness.bench._json import Journal, from_json, read_json, results_file, to_json
from harness.bench._measurement import Measurement, Statistics, as_results
from harness.bench._meter import Outcome
from harness.bench._subject import Subject, code_name, subjects_in_turn, subjects_named, subjects_of
from harness.bench._sweep import SweepOptions, sweep, sweep_sides
from harness.bench._table import shown, table
from harness.bench._traces import etdump_of

__all__ = [
    "Against",
    "Journal",
    "Measurement",
    "Outcome",
    "Statistics",
    "Subject",
    "SweepOptions",
    "as_point",
    "as_results",
    "changes_table",
    "claim_folder",
    "clear_for_inspector",
    "code_name",
    "dated_folder",
    "etdump_of",
    "family_names",
    "from_json",
    "judge_against",
    "read_json",
    "require_valid_point",
    "results_file",
    "shown",
    "subjects_in_turn",
    "subjects_named",
    "subjects_of",
    "subjects_on_grid",
    "sweep",
    "sweep_sides",
    "table",
    "to_json",
    "unfairness",
    "verdict_against",
    "write_results",
]
