"""`et-hil evaluate`."""

from __future__ import annotations

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from harness._options import add_flags, from_flags
from harness.cli._options import MODEL_HELP, add_board_arguments, board_from, default_flow
from harness.cli._results import add_results_argument
from harness.errors import ModelFailure

if TYPE_CHECKING:
    from harness.evaluate import Evaluation

HELP = "measure what quantization costs a model on a data set, and find the layer to fix"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from harness.evaluate import Bounds
    from harness.program import CompileOptions, Stream, shapes_in
    from harness.verdict import ElementBounds

    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP.replace(" a .pte,", ""))
    add(
        "--data",
        required=True,
        help="FILE.py:NAME or MODULE:NAME for batches of (inputs, labels), or a .npz, .npy or .pt "
        "with a row for each sample. Without --calibration, up to 256 of them calibrate",
    )
    add(
        "--shape",
        type=shapes_in,
        help="the shape of one sample (default: the model's own example's)",
    )
    add(
        "--labels",
        type=Path,
        metavar="FILE",
        help="the labels as a .npy, if the data file has none",
    )
    add("--metric", metavar="FILE.py:NAME", help="a function of (outputs, labels), for accuracy")
    for options in (Bounds, ElementBounds, CompileOptions, Stream):
        add_flags(parser, options)
    add("--json", action="store_true", help="print JSON instead of tables")
    add_results_argument(parser)
    add_board_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    from harness.evaluate import BoundMissed

    try:
        with redirect_stdout(sys.stderr):  # What the user's code prints is no part of the result.
            found, missed = _evaluate(args), ""
    except BoundMissed as error:
        found, missed = error.evaluation, error.summary
    print(found.to_json() if args.json else found)
    if missed:
        raise ModelFailure(missed)
    return 0


def _evaluate(args: argparse.Namespace) -> Evaluation:
    from harness.evaluate import Bounds, evaluate
    from harness.program import CompileOptions, Stream, load_named
    from harness.verdict import ElementBounds, Tolerance

    bounds, metric = Bounds(**from_flags(args, Bounds)), None
    if args.metric:
        hint = "Write FILE.py:NAME or MODULE:NAME, where NAME is a function of (outputs, labels)."
        metric = load_named(args.metric, "a metric", hint, lambda _: False)
    with board_from(args) as board:
        return evaluate(
            board,
            args.model,
            args.data,
            labels=args.labels,
            shape=args.shape,
            metric=metric,
            bounds=bounds,
            tolerance=Tolerance(**from_flags(args, ElementBounds)),
            failures=args.results / "failures",
            default_flow=default_flow(args, args.model, board.benches[0].type),
            **from_flags(args, CompileOptions),
            **from_flags(args, Stream),
        )
