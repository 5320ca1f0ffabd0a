"""`et-hil size`."""

from __future__ import annotations

import argparse
import sys
from contextlib import nullcontext, redirect_stdout
from typing import TYPE_CHECKING, Any

from harness.cli._models import default_flow, find_model
from harness.cli._options import add_board_arguments, add_weights_argument, parse_shapes
from harness.errors import ModelFailure

if TYPE_CHECKING:
    from harness.lab import Bench
    from harness.program import Program

HELP = "tell whether a model fits a board: its memory, flash and operators; needs no board"

_FLOW_OPTIONS = ("quantized_io", "drop_unused_constants")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="FILE.py:NAME, MODULE:NAME, a .pt2, a .pte, or a zoo name")
    add("--flow", help="default: the last of the board's flows that can compile here")
    given = parser.add_mutually_exclusive_group().add_argument
    given("--shape", type=parse_shapes, help="such as 1x3x96x96, or 1x8,8x4 for two inputs")
    given("--input", action="append", metavar="FILE", help="inputs in order: .npy, .npz or .pt")
    add("--method", help="of a .pte (default: forward)")
    add("--quantized-io", action="store_true", help="take and return integers")
    add("--drop-unused-constants", action="store_true", help="leave out what nothing reads")
    add_weights_argument(parser)
    add("--no-code", action="store_true", help="do not build an image to count its code")
    add("--run", action="store_true", help="run it once on the board, to measure every pool")
    add("--json", action="store_true", help="print JSON instead of tables")
    add_board_arguments(parser, embed=False)


def execute(args: argparse.Namespace) -> int:
    from harness.lab import load_lab
    from harness.run import Board
    from harness.size import measure_size

    bench, weights = load_lab(args.lab).benches(args.board)[0], args.weights or "sram"
    with (
        redirect_stdout(sys.stderr),  # What the user's code prints is no part of the result.
        Board([bench], weights=weights) if args.run else nullcontext() as board,
    ):
        program, inputs = _program(args, bench, weights)
        size = measure_size(
            program,
            bench,
            method=args.method,
            weights=weights,
            code=not args.no_code,
            run_on=board,
            inputs=inputs,
        )
    print(size.to_json() if args.json else size)
    return int(not size.fits)


def _program(args: argparse.Namespace, bench: Bench, weights: str) -> tuple[Program, Any]:
    from harness.flows import find_flow
    from harness.program import compile_model, is_compiled, load_sample, read_program

    model, example, name = find_model(args.model)
    options = {option: True for option in _FLOW_OPTIONS if getattr(args, option)}
    if is_compiled(model):
        if unusable := [each for each in ("flow", "shape", *_FLOW_OPTIONS) if getattr(args, each)]:
            raise ModelFailure(
                f"--{unusable[0].replace('_', '-')} cannot apply to {model}, which is compiled.",
                hint="Name the model itself.",
            )
        program = read_program(model)
        return program, load_sample(args.input, program, args.method) if args.input else None
    flow = find_flow(args.flow or default_flow(bench.type))
    bench.type.flow(flow)
    inputs = _inputs(args, model, example)
    cpu = None if bench.type.cpu == "host" or "cpu" in flow.chosen_options else bench.type.cpu
    flow = flow.with_options(**options).for_weights(weights)
    # A model of which nothing is delegated has a size too, and its reasons are wanted most.
    return compile_model(model, inputs, flow=flow, cpu=cpu, name=name, accelerated=False), inputs


def _inputs(args: argparse.Namespace, model: Any, example: Any) -> Any:
    from harness.bench import inputs_for_model, sample_for
    from harness.program import exported_example, load_inputs, to_torch

    if args.input and hasattr(model, "forward"):
        return sample_for(model, args.input)
    if args.input:
        return tuple(to_torch(array) for path in args.input for array in load_inputs(path))
    if args.shape:
        return inputs_for_model(args.shape, example)
    if (example := example if hasattr(model, "forward") else exported_example(model)) is None:
        raise ModelFailure(
            f"{args.model} comes without inputs.",
            hint="Give --shape, such as 1x3x96x96, or --input.",
        )
    return example
