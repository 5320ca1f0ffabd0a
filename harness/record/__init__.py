"""What is kept of each run: the history, the baseline, the gate and the report."""

from harness.record._baseline import Baseline
from harness.record._baseline_file import read_baseline, write_baseline
from harness.record._checks import parse_thresholds
from harness.record._describe import advice, as_markdown, as_text, night_as_markdown, raise_if_worse
from harness.record._formats import (
    entry_from_json,
    entry_to_json,
    result_from_plain,
    result_to_plain,
    tensors_in,
    tensors_text,
)
from harness.record._gate import Comparison, Entry, GateFinding
from harness.record._history import History
from harness.record._junit import add_to_junit, junit_properties, require_failure
from harness.record._learning import baseline_from, baseline_of, is_chosen
from harness.record._losses import accept_losses, vanished
from harness.record._matching import with_names
from harness.record._noise import SIGMAS, assumed_noise, is_exact, relative_spread
from harness.record._observe import (
    kept_operators,
    kept_text,
    observe,
    observe_failure,
    provenance_fields,
    with_failure,
)
from harness.record._report import report_page
from harness.record._result import (
    BAD_STATUSES,
    BENCHMARKS,
    CHECKED_LESS,
    SOUND_STATUSES,
    BoardOfNight,
    Conditions,
    Origin,
    Result,
    RunRecord,
    Selection,
    Status,
    short_commit,
    shown_status,
)
from harness.record._review import Review, compare_runs, review, review_of, verdict_on
from harness.record._standing import accept_figures, standing_baseline
from harness.record._start import commit_of, finish_run, new_run
from harness.record._summary import summary_lines
from harness.record._trends import trends_of

__all__ = [
    "BAD_STATUSES",
    "BENCHMARKS",
    "CHECKED_LESS",
    "SIGMAS",
    "SOUND_STATUSES",
    "Baseline",
    "BoardOfNight",
    "Comparison",
    "Conditions",
    "Entry",
    "GateFinding",
    "History",
    "Origin",
    "Result",
    "Review",
    "RunRecord",
    "Selection",
    "Status",
    "accept_figures",
    "accept_losses",
    "add_to_junit",
    "advice",
    "as_markdown",
    "as_text",
    "assumed_noise",
    "baseline_from",
    "baseline_of",
    "commit_of",
    "compare_runs",
    "entry_from_json",
    "entry_to_json",
    "finish_run",
    "is_chosen",
    "is_exact",
    "junit_properties",
    "kept_operators",
    "kept_text",
    "new_run",
    "night_as_markdown",
    "observe",
    "observe_failure",
    "parse_thresholds",
    "provenance_fields",
    "raise_if_worse",
    "read_baseline",
    "relative_spread",
    "report_page",
    "require_failure",
    "result_from_plain",
    "result_to_plain",
    "review",
    "review_of",
    "short_commit",
    "shown_status",
    "standing_baseline",
    "summary_lines",
    "tensors_in",
    "tensors_text",
    "trends_of",
    "vanished",
    "verdict_on",
    "with_failure",
    "with_names",
    "write_baseline",
]
