"""`et-hil bench`."""

from __future__ import annotations

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness._options import add_flags, from_flags
from harness.cli._options import add_board_arguments, add_request_arguments, board_from
from harness.cli._results import add_results_argument
from harness.errors import BenchFault, ModelFailure

if TYPE_CHECKING:
    from harness.bench import Measurement, Subject
    from harness.record import Entry, History, Result, Review, RunRecord
    from harness.run import Board

_SAMPLES_FOR_A_CLIFF = 800
HELP = "time operators or models over shapes and flows, side by side"

# Each worker holds torch and ExecuTorch, about half a gigabyte.
_MOST_WORKERS_BY_DEFAULT = 8
# The exit status under which the history knows a run that was cut short, as pytest gives it.
_INTERRUPTED = 2
# A sweep takes several of each.
_SWEPT = ("flow", "shape")
_COMMAND = "from harness.cli import main; raise SystemExit(main())"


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
    add(
        "--flow",
        action="append",
        help="a flow to measure; may be repeated (default: each flow of the board)",
    )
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
    add("--etdump", action="store_true", help="also write each subject's ETDump and ETRecord")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="the folder for the results (default: a new one in --results, under bench/)",
    )
    add_results_argument(parser)
    add_board_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    from harness import bench, record

    if args.list:
        cases = () if args.grid else bench.subjects_named(args.subjects or ["*"])
        print(*([each.name for each in cases] or bench.family_names()), sep="\n")
        return 0
    out = (args.out or bench.dated_folder(args.results)).expanduser()
    subjects = _subjects(args)
    with record.History(args.results, write=True) as history, ExitStack() as stack:
        label, old = "", list[record.Result]()
        if _is_lab(args.against or ""):
            label = f"the lab {Path(args.against).expanduser()}"
            if _has_other_package(args.against):
                old = _measured_apart(args, out)
        elif args.against:
            label, old = _old_results(args, history, out)
        sides = _sides(args, out, stack)
        run = record.new_run(
            sides[-1][0].name,
            project=Path.cwd(),
            arguments=shlex.join(sys.argv[1:]),
            baseline=label,
        )
        run = replace(run, selection=record.Selection(), is_benchmark=True)
        saving = _Saving(sides, history, run, label, old)
        stack.enter_context(_ending_in_order())
        status = _INTERRUPTED
        try:
            _measure(args, sides, subjects, old, saving.add)
            status = 0
        finally:
            if saving.new:  # Also after a bench fault or an interrupt.
                review = saving.finish(args, status)
    bench.require_valid_point(saving.new)
    if label:
        print(f"\n{bench.verdict_against(review, saving.new)}")
    return 2 if any(m.status == "invalid" for m in saving.new) else int(bool(review.troubles()))


def _sides(args: argparse.Namespace, out: Path, stack: ExitStack) -> list[tuple[Board, Path]]:
    """Each board with the folder for its results: that of an old lab file, and then the new."""
    from harness.bench import claim_folder, clear_for_inspector

    sides = [(stack.enter_context(board_from(args)), out)]
    if _is_lab(args.against or "") and not _has_other_package(args.against):
        lab = {"lab": Path(args.against).expanduser()}
        old = stack.enter_context(board_from(argparse.Namespace(**vars(args) | lab)))
        # The two may be one board, which each side must then hand over as soon as it is asked.
        shared = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="et-hil-bench-")))
        sides = [
            (stack.enter_context(board.for_worker(shared)), folder)
            for board, folder in [(old, out / "against"), *sides]
        ]
    for _, folder in reversed(sides):
        claim_folder(folder)
    for _, folder in sides if args.etdump else ():
        clear_for_inspector(folder / "inspector")
    return sides


def _measure(
    args: argparse.Namespace,
    sides: list[tuple[Board, Path]],
    subjects: list[Subject],
    old: list[Result],
    on_measured: Callable[[list[Measurement]], None],
) -> None:
    from harness.bench import SweepOptions, sweep_sides
    from harness.verdict import Tolerance

    board = sides[-1][0]
    placements = [name for listed in args.placement or () for name in listed.split(",")]
    if args.weights or args.cached_pools:
        placements.append((args.weights or "sram") + ("-cached" if args.cached_pools else ""))
    # Samples show which of the lab's own sources ran. Fewer are enough to explain a cliff.
    has_own_sources = bool(args.against and board.benches[0].extra_sources)
    samples = has_own_sources or (_SAMPLES_FOR_A_CLIFF if args.grid else False)
    sampling: dict[str, Any] = {"functions": board.cpu != "host" and samples}
    sweep_sides(
        sides,
        subjects,
        SweepOptions(**sampling | from_flags(args, SweepOptions)),
        flows=[flow for listed in args.flow or () for flow in listed.split(",")],
        # An embedded program lies in the image, wherever that is.
        placements=placements or (None if args.embed else ["product"]),
        tolerance=Tolerance(**from_flags(args, Tolerance)),
        etdump=args.etdump,
        old=old,
        on_measured=on_measured,
    )


class _Saving:
    """Keeps each measurement as it comes, and at the end writes and shows them all."""

    def __init__(
        self,
        sides: list[tuple[Board, Path]],
        history: History,
        run: RunRecord,
        label: str,
        old: list[Result],
    ) -> None:
        from harness.bench import Journal

        self._sides, self._history, self._run = sides, history, run
        self._label, self._old = label, old
        self._journals = [Journal(folder) for _, folder in sides]
        self._measured: list[list[Measurement]] = [[] for _ in sides]
        self._names: Counter[str] = Counter()
        self.new = self._measured[-1]

    def add(self, measurements: list[Measurement]) -> None:
        from harness.bench import as_results
        from harness.record import Entry

        for m, journal, measured in zip(measurements, self._journals, self._measured, strict=True):
            journal.add(m)
            measured.append(m)
        if not self._label:  # A comparison needs all results, to tell which belong together.
            self._record(map(Entry, as_results(measurements, self._names)))

    def finish(self, args: argparse.Namespace, status: int) -> Review:
        from harness import bench, record

        (board, out), against = self._sides[-1], None
        if self._label:
            old = bench.as_results(self._measured[0]) if self._sides[1:] else self._old
            entries = bench.judge_against(old, bench.as_results(self.new))
            warnings = bench.unfairness(old, self.new, board.evidence().image)
            against = bench.Against(self._label, old, entries, warnings)
            self._record(entries)
        failed = record.failed_tests(against.earlier.values()) if against else ()
        review = record.finish_run(self._history, self._run, status, failed_before=failed)
        if against:
            against = replace(against, review=review)
        operators = args.operators or args.functions
        print(bench.shown(self.new, against, operators=operators, markdown=args.markdown))
        for (_, folder), measured in zip(self._sides, self._measured, strict=True):
            bench.write_results(measured, folder, against if measured is self.new else None)
        for journal in self._journals:
            journal.discard()
        # Only the Markdown goes to the standard output, so that it can be piped.
        aside = partial(print, file=sys.stderr if args.markdown else sys.stdout)
        aside(f"\nResults: {out}\nRecorded as run {self._run.number} in {self._history.path}")
        return review

    def _record(self, entries: Iterable[Entry]) -> None:
        if not self._run.number:
            self._run = self._history.save_run(self._run)
        self._history.add(self._run, entries)


@contextmanager
def _ending_in_order() -> Iterator[None]:
    """SIGTERM, as a job's time limit sends it, then leaves the files that Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _is_lab(against: str) -> bool:
    return against.lower().endswith(".toml")


def _has_other_package(lab: str) -> bool:
    from harness.lab import load_lab, uses_package

    return not uses_package(load_lab(lab).settings)


def _measured_apart(args: argparse.Namespace, out: Path) -> list[Result]:
    """A process can hold one ExecuTorch, so this command runs again for the old side."""
    from harness._system import kill, spawn
    from harness.bench import as_results, claim_folder, read_json

    claim_folder(out)
    file = out / "against" / "bench.json"
    with tempfile.TemporaryDirectory(prefix="et-hil-bench-") as history:
        own = {"--lab": args.against, "--against": "", "--out": file.parent, "--results": history}
        command = [sys.executable, "-P", "-c", _COMMAND, *args.command_line]
        command += [f"{flag}={value}" for flag, value in own.items()]
        started = file.exists() and file.stat().st_mtime_ns
        child = spawn(command, farewell=signal.SIGTERM, stdout=subprocess.DEVNULL)
        try:
            status = child.wait()
        finally:
            kill(child)
    if status not in (0, 1) or not file.exists() or file.stat().st_mtime_ns == started:
        raise BenchFault(
            f"The old side, {args.against}, could not be measured.",
            hint="Give it as --lab, without --against, to see why.",
        )
    return as_results(read_json(file))


def _old_results(args: argparse.Namespace, history: History, out: Path) -> tuple[str, list[Result]]:
    """The earlier run that --against names, in words and as results."""
    from harness.bench import as_results, read_json, results_file
    from harness.record import History

    path = Path(args.against).expanduser()
    file = results_file(path) if path.is_dir() else path
    if file and file.suffix.lower() in (".json", ".jsonl"):
        if (out / "bench.json").resolve() == file.resolve():
            raise BenchFault(
                f"--out would replace {file}, which --against compares with.",
                hint="Give another --out, or none.",
            )
        return str(file), as_results(read_json(file))

    def results_in(source: History, name: str) -> tuple[str, list[Result]]:
        if name.lower() not in ("latest", "previous"):
            run = source.find(name)
            return run.label, [entry.result for entry in source.entries(run)]
        with board_from(args) as board:
            runs = source.runs(board.name)
        if runs := [run for run in runs if run.is_benchmark]:
            # What a run that was cut short lacks would pass as new.
            whole = [run for run in runs if run.finished and run.exit_status != _INTERRUPTED]
            return results_in(source, (whole or runs)[-1].uid)
        raise BenchFault(
            f"{source.path} has no benchmark on {board.name} to compare with.",
            hint="Run the same command once without --against, or name a run by its number.",
        )

    if not path.is_dir():
        return results_in(history, args.against)
    with History(path) as other:
        return results_in(other, "latest")


def _subjects(args: argparse.Namespace) -> list[Subject]:
    from harness import bench
    from harness.program import ModelAndInputs, is_code, load_inputs

    expected = tuple(array for path in args.expected or () for array in load_inputs(path)) or None
    options = {"shapes": args.shape, **from_flags(args, ModelAndInputs, but=_SWEPT)}
    texts = list({bench.code_name(text): text for text in args.subjects}.values())
    if options.get("name") and texts[1:]:
        raise ModelFailure(
            f"--name would give {texts[0]} and {texts[1]} one name.",
            hint="Leave it out, or measure one subject.",
        )
    if args.grid:
        if args.input or expected or not texts:
            raise ModelFailure(
                "--grid takes a subject, and neither --input nor --expected.",
                hint="Name a function that makes the inputs too, or a family of operators: "
                "`et-hil bench --grid default --list` shows them.",
            )
        return [x for text in texts for x in bench.subjects_on_grid(text, args.grid, **options)]
    subjects, names = [], []
    stems = Counter(Path(text).stem for text in texts)
    for text in texts or ["quick"]:
        if is_code(text) and sum(map(is_code, texts)) > 1:
            subjects += bench.subjects_in_turn(text, args.input, expected=expected, **options)
        elif is_code(text) or Path(text).suffix:
            # Files of one name in several folders go by their paths.
            own = {"name": text} if stems[Path(text).stem] > 1 else {}
            subjects += bench.subjects_of(text, args.input, expected=expected, **options | own)
        else:
            names.append(text)
    if names and (args.input or expected):
        raise ModelFailure(
            f"--input and --expected do not apply to {names[0]}, which has inputs of its own.",
            hint="Use --shape for other sizes.",
        )
    return subjects + (bench.subjects_named(names, **options) if names else [])
