"""`et-hil evaluate`."""

from __future__ import annotations

import argparse
import sys
import zipfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.cli._models import default_flow, find_model, is_code
from harness.cli._options import add_board_arguments, board_from
from harness.cli._results import add_results_argument
from harness.errors import ModelFailure

if TYPE_CHECKING:
    from harness.evaluate import Evaluation
    from harness.program import StoredSamples

HELP = "measure what quantization costs a model on a data set, and find the layer to mend"

_DATA_HINT = (
    "Give FILE.py:NAME or MODULE:NAME, where NAME is a DataLoader or a function that returns "
    "batches; or a .npz or .npy whose arrays have a row for each sample."
)
_ROWS_READ_AT_ONCE = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="FILE.py:NAME, MODULE:NAME, a .pt2, or a name from the zoo")
    add(
        "--data",
        required=True,
        help="FILE.py:NAME or MODULE:NAME for batches of (inputs, labels), a .npz or a .npy",
    )
    add("--labels", type=Path, metavar="FILE", help="a .npy, if the data file has no labels")
    add("--calibration", metavar="DATA", help="like --data (default: up to 256 of its samples)")
    add("--flow", help="default: the last of the board's flows that can compile here")
    add("--metric", metavar="FILE.py:NAME", help="a function of (outputs, labels), for accuracy")
    add("--min-accuracy", type=float, metavar="X", help="fail below this, such as 0.9")
    add("--max-accuracy-drop", type=float, metavar="X", help="fail past this, such as 0.01")
    add("--min-snr-db", type=float, metavar="DB", help="fail below this SNR against float")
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
    from harness.bench import load_named
    from harness.evaluate import Bounds, evaluate

    bounds = Bounds(args.min_accuracy, args.max_accuracy_drop, args.min_snr_db)
    model, _, name = find_model(args.model)
    metric = None
    if args.metric:
        hint = "Write FILE.py:NAME or MODULE:NAME, where NAME is a function of (outputs, labels)."
        metric = load_named(args.metric, "a metric", hint, lambda _: False)
    with board_from(args) as board:
        return evaluate(
            board,
            model,
            _samples(args.data, args.labels, model),
            flow=args.flow or default_flow(board.benches[0].type),
            metric=metric,
            bounds=bounds,
            failures=args.results / "failures",
            name=name,
            calibration=_samples(args.calibration, None, model) if args.calibration else None,
        )


def _samples(text: str, labels: Path | None, model: Any) -> StoredSamples:
    import torch

    from harness.bench import load_named
    from harness.program import read_batches

    if not is_code(text):
        return read_batches(_batches(Path(text), labels), model)
    if labels:
        raise ModelFailure(f"--labels does not apply to {text}.", hint="Put them in its batches.")
    batches = load_named(text, "data", _DATA_HINT, lambda _: True)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # A loader that shuffles then calibrates alike on every run.
        return read_batches(batches, model)


def _batches(file: Path, labels_file: Path | None) -> Iterator[tuple[Any, ...]]:
    from harness.program import LABEL_KEYS, Sample

    arrays = _arrays(file)
    own = [arrays.pop(key) for key in list(arrays) if key.lower() in LABEL_KEYS]
    labels = list(_arrays(labels_file).values()) if labels_file else own
    sizes = {len(array) if array.ndim else 0 for array in (*arrays.values(), *labels)}
    if len(sizes) != 1 or not arrays or len(labels) > 1:
        found = [f"{name} {array.shape}" for name, array in arrays.items()]
        found += [f"labels {array.shape}" for array in labels]
        raise ModelFailure(
            f"{file} gives {', '.join(found) or 'no numbers'}.",
            hint="Save an array for each input and one called labels, with a row for each sample.",
        )
    for start in range(0, sizes.pop(), _ROWS_READ_AT_ONCE):
        rows = slice(start, start + _ROWS_READ_AT_ONCE)
        # NumPy's default is float64, which no model for a board takes.
        inputs = [
            x[rows].astype("f") if x.dtype.name == "float64" else x[rows] for x in arrays.values()
        ]
        yield Sample(*inputs), labels[0][rows] if labels else None


def _arrays(file: Path) -> dict[str, Any]:
    """Those of numbers. A .npy is mapped, so that it may be larger than memory."""
    import numpy as np

    try:
        loaded = np.load(file.expanduser(), mmap_mode="r", allow_pickle=False)
        arrays = {"inputs": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        return {name: x for name, x in arrays.items() if x.dtype.kind in "biufc"}
    except (OSError, ValueError, EOFError, AttributeError, zipfile.BadZipFile) as error:
        reason = getattr(error, "strerror", "") or "it is no .npy or .npz of numbers, or is damaged"
        raise ModelFailure(f"{file} cannot be read: {reason}.", hint=_DATA_HINT) from error
