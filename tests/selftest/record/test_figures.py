"""A count says what it is of, and an exact one that moved is never passed over."""

import pytest
import torch

from harness.program import compile_model
from harness.record import (
    History,
    as_markdown,
    as_text,
    observe,
    review_of,
    summary_lines,
)
from tests.support.nights import EMULATOR, SILICON, record, result, write_report


def shown(folder):
    """The pytest table, `compare`, its Markdown and the report."""
    with History(folder) as history:
        review = review_of(history, history.find())
        write_report(folder / "report.html", history, review.run)
    table = "\n".join(line for line, _ in summary_lines(review))
    return table, as_text(review), as_markdown(review), (folder / "report.html").read_text()


def test_only_the_first_execution_after_loading_is_cold(native):
    sample = (torch.ones(4),)
    program = compile_model(torch.nn.ReLU(), sample)
    runs = [
        *native.run_sequence(program, [sample, sample]),
        native.run(program, sample, repeat=3),
        native.run(program, sample, warmup=1),
    ]
    assert [observe("t", program, run).count_of for run in runs] == ["cold call"] + 3 * [
        "warm call"
    ]


@pytest.mark.parametrize("conditions", [EMULATOR, SILICON])
def test_a_small_move_is_listed_where_counts_are_exact(conditions, tmp_path):
    def night(conv):
        return [
            result(name, count, conditions=conditions, count_of="cold call")
            for name, count in (("crept", conv), ("stayed", 800_000))
        ]

    record(tmp_path, night(800_000), night(803_000))
    table, *_, report = texts = shown(tmp_path)
    assert f"1,003,000 {conditions.unit}  41.0 KiB  cold call" in table
    assert f"{conditions.unit}, cold call" in report
    for text in texts:
        assert ("+0.30%: 1,000,000" in text) == (conditions == EMULATOR)
    assert "stayed" not in texts[1]
