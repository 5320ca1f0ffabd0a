"""`et-hil bench`."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness._options import add_flags, from_flags
from harness.cli._options import add_board_arguments, board_from
from harness.cli._request import add_request_arguments
from harness.cli._results import add_results_argument
from harness.errors import BenchFault, ModelFailure

if TYPE_CHECKING:
    from harness.bench import Side, Subject
    from harness.record import History, Result
    from harness.run import Board

HELP = "time operators or models over shapes and flows, side by side"

# Each worker holds torch and ExecuTorch, about half a gigabyte.
_MOST_WORKERS_BY_DEFAULT = 8
# The exit status under which the history knows a run that was cut short, as pytest gives it.
_INTERRUPTED = 2
# A sweep takes several of each.
_SWEPT = ("flow", "shape")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from harness.bench import SweepOptions
    from harness.program import shapes_in
    from harness.verdict import Tolerance

    add = parser.add_argument
    add(
        "subjects",
        nargs="*",
        metavar="SUBJECT",
        help="a case, operator or wildcard of the catalogue or zoo; quick (the default), "
        "catalogue or zoo; a .pt2, .pte or .bpte; or FILE.py:NAME or MODULE:NAME for your own. "
        "With --grid, a family of operators or a function of your own",
    )
    add(
        "--grid",
        action="append",
        metavar="NAME=VALUES",
        help="a keyword of the subject's function and its values, such as channels=4..32, "
        "size=8..64:8 or kernel=1,3,5; repeat it for each; `default` is a family's own grid",
    )
    add("--markdown", action="store_true", help="print Markdown, for a pull request")
    add(
        "--list",
        action="store_true",
        help="print the names of the cases, or with --grid the families, and measure nothing",
    )
    add("--flow", action="append", help="may be repeated (default: each flow of the board)")
    add(
        "--shape",
        action="append",
        type=shapes_in,
        help="such as 1x8x16x16, or 1x8,8x4 for two inputs; repeat it for a sweep",
    )
    add("--expected", action="append", metavar="FILE", help="the outputs for --input, in order")
    add_request_arguments(parser, but=_SWEPT)
    add_flags(parser, Tolerance)
    add_flags(parser, SweepOptions)
    parser.set_defaults(workers=min(os.cpu_count() or 1, _MOST_WORKERS_BY_DEFAULT))
    add("--operators", action="store_true", help="also print the count of every instruction")
    add(
        "--placement",
        action="append",
        metavar="NAME",
        help="product (the default), sram, sram-cached, flash or flash-cached; repeat it to put "
        "them side by side",
    )
    add(
        "--against",
        metavar="RUN",
        help="say what changed since a run of the history (`previous` is the last benchmark), a "
        "folder of results, or against the same board in another lab file",
    )
    add("--etdump", action="store_true", help="also write an ETDump and ETRecord for each")
    add("--out", type=Path, metavar="DIR", help="default: a new folder in --results, under bench/")
    add_results_argument(parser)
    add_board_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    from harness import bench, record

    if args.list:
        cases = () if args.grid else bench.subjects_named(args.subjects or ["*"])
        print(*([each.name for each in cases] or bench.family_names()), sep="\n")
        return 0
    out = args.out or bench.dated_folder(args.results)
    measure = _Measuring(args, _subjects(args))
    old_side, new_side = bench.Side(), bench.Side()
    done = new_side.measurements
    # Only the Markdown goes to the standard output, so that it can be piped.
    aside = partial(print, file=sys.stderr if args.markdown else sys.stdout)
    with record.History(args.results, write=True) as history, ExitStack() as old_board:
        with bench.writing_in(out):
            pass  # A folder that cannot be made is reported before the sweep, not after it.
        label, old = "", list[record.Result]()
        if _is_lab(args.against or ""):
            lab = Path(args.against).expanduser()
            board = old_board.enter_context(
                board_from(argparse.Namespace(**vars(args) | {"lab": lab}))
            )
            measure(board, out / "against", old_side)
            bench.write_results(old_side.measurements, out / "against")
            label = f"the lab {lab}"
            if board.cpu != "host":
                old_board.close()  # The new side may need the same hardware.
        elif args.against:
            label, old = _old_results(args, history)
        arguments = shlex.join(sys.argv[1:])
        status = _INTERRUPTED
        with board_from(args) as board:
            run = record.new_run(
                board.name, project=Path.cwd(), arguments=arguments, baseline=label
            )
            run = replace(run, selection=record.Selection(), is_benchmark=True)
            try:
                measure(board, out, new_side)
                bench.take_rounds([old_side, new_side])
                status = 0
            finally:
                if old_side.measurements:  # The rounds may have bettered them.
                    bench.write_results(old_side.measurements, out / "against")
                    old = bench.as_results(old_side.measurements)
                if done:  # Also after a bench fault or an interrupt.
                    results, against = bench.as_results(done), None
                    if label:
                        warnings = bench.unfairness(old, done, board.evidence().image)
                        against = bench.Against(
                            label, old, bench.judge_against(old, results), warnings
                        )
                    run = history.save_run(run)
                    history.add(run, against.entries if against else map(record.Entry, results))
                    review = record.finish_run(history, run, status)
                    operators = args.operators or args.functions
                    print(bench.shown(done, against, operators=operators, markdown=args.markdown))
                    bench.write_results(done, out, against)
                    aside(f"\nResults: {out}")
    aside(f"Recorded as run {run.number} in {history.path}")
    if label:
        print(f"\n{bench.verdict_against(review)}")
    return 2 if any(m.status == "invalid" for m in done) else int(bool(review.troubles()))


class _Measuring:
    """The command's sweep, on either side of a comparison."""

    def __init__(self, args: argparse.Namespace, subjects: list[Subject]) -> None:
        self._args, self._subjects = args, subjects
        self._kept: dict[Any, Any] | None = {} if _is_lab(args.against or "") else None

    def __call__(self, board: Board, out: Path, side: Side) -> None:
        from harness.bench import SweepOptions, sweep
        from harness.verdict import Tolerance

        args = self._args
        placements = [name for listed in args.placement or () for name in listed.split(",")]
        if args.weights or args.cached_pools:
            placements.append((args.weights or "sram") + "-cached" * args.cached_pools)
        # Samples name the functions at a cliff, and show which of the lab's own sources ran.
        wants_samples = args.grid or (args.against and board.benches[0].extra_sources)
        sampling = {"functions": bool(wants_samples) and board.cpu != "host"}
        sweep(
            board,
            self._subjects,
            flows=[flow for listed in args.flow or () for flow in listed.split(",")],
            # An embedded program lies in the image, wherever that is.
            placements=placements or (None if args.embed else ["product"]),
            tolerance=Tolerance(**from_flags(args, Tolerance)),
            failures=out / "failures",
            inspector=out / "inspector" if args.etdump else None,
            on_outcome=side.add,
            kept=self._kept,
            **sampling | from_flags(args, SweepOptions),
        )


def _is_lab(against: str) -> bool:
    return against.lower().endswith(".toml")


def _old_results(args: argparse.Namespace, history: History) -> tuple[str, list[Result]]:
    """The earlier run that --against names, in words and as results."""
    from harness.bench import as_results, read_json
    from harness.record import History

    path = Path(args.against).expanduser()
    file = path / "bench.json" if path.is_dir() else path
    if file.suffix.lower() == ".json" and (file.exists() or file == path):
        return str(file), as_results(read_json(file))

    def results_in(source: History, name: str) -> tuple[str, list[Result]]:
        if name.lower() not in ("latest", "previous"):
            run = source.find(name)
            return run.label, [entry.result for entry in source.entries(run)]
        with board_from(args) as board:
            runs = source.runs(board.name)
        for run in reversed(runs):
            if run.is_benchmark:
                return results_in(source, run.uid)
        raise BenchFault(
            f"{source.path} has no benchmark on {board.name} to compare with.",
            hint="Run the same command once without --against, or name a run by its number.",
        )

    if not path.is_dir():
        return results_in(history, args.against)
    with History(path) as other:
        return results_in(other, "latest")


def _subjects(args: argparse.Namespace) -> list[Subject]:
    from harness.bench import subjects_named, subjects_of, subjects_on_grid
    from harness.program import ModelAndInputs, is_code, load_inputs

    expected = tuple(array for path in args.expected or () for array in load_inputs(path)) or None
    options = {"shapes": args.shape, **from_flags(args, ModelAndInputs, but=_SWEPT)}
    if args.grid:
        if args.input or expected or not args.subjects:
            raise ModelFailure(
                "--grid takes a subject, and neither --input nor --expected.",
                hint="Name a function that makes the inputs too, or a family of operators: "
                "`et-hil bench --grid default --list` shows them.",
            )
        named = dict.fromkeys(args.subjects)
        return [each for text in named for each in subjects_on_grid(text, args.grid, **options)]
    subjects, names = [], []
    for text in args.subjects or ["quick"]:
        if is_code(text) or Path(text).suffix:
            subjects += subjects_of(text, args.input, expected=expected, **options)
        else:
            names.append(text)
    if names and (args.input or expected):
        raise ModelFailure(
            f"--input and --expected do not apply to {names[0]}, which has inputs of its own.",
            hint="Use --shape for other sizes.",
        )
    return subjects + (subjects_named(names, **options) if names else [])
