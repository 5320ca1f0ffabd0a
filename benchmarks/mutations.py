"""Plants faults in kernels, in graphs before and after quantization and in state, and counts them.

Run from the checkout: python -m benchmarks.mutations --board qemu-m33
"""

from __future__ import annotations

import argparse
import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

from harness import ModelFailure
from harness._text import format_table
from harness.models import catalogue, zoo
from harness.run import Board, open_board
from tests.support import float_mutations
from tests.support.mutations import Outcome, Subject, mutating_lab
from tests.support.rewrite_mutations import STATEFUL, in_rewrite

GOLDEN = Path("tests/golden")
Found = Iterator[Outcome | None]


def outcomes(args: argparse.Namespace) -> Iterator[Outcome]:
    with tempfile.TemporaryDirectory() as folder:
        lab = mutating_lab(folder, args.board)
        with open_board("mutating", lab=lab) as board:
            for name, part in PARTS.items():
                if args.only in (None, name):
                    found = []
                    for outcome in filter(None, part(board, random.Random(args.seed), args)):
                        found.append(outcome)
                        yield outcome
                    if args.golden:
                        text = "".join(map(golden_line, found))
                        (GOLDEN / f"{name}-{args.board}.txt").write_text(text)


def lowered(board: Board, generator: random.Random, args: argparse.Namespace) -> Found:
    # The last flow is the most quantized, and has the most arguments to get wrong.
    flows = [*board.flows, *board.flows[-1:] * 2]
    operators = generator.sample(catalogue.cases(), args.operators)
    plan = [(case, generator.choice(flows), 3, 2) for case in operators]
    plan += [(case, board.flows[-1], 8, 1) for case in zoo.cases()]
    plan += [(case, flow, 5, 2) for case in zoo.cases()[:2] for flow in board.flows[:-1]]
    for case, flow, in_kernels, in_graph in plan:
        try:
            subject = Subject(board, case, flow)
        except ModelFailure:
            continue  # A known bug, which fails without a fault.
        yield from (subject.in_kernel(generator) for _ in range(in_kernels))
        yield from (subject.in_graph(generator) for _ in range(in_graph))


def rewrites(board: Board, generator: random.Random, _: argparse.Namespace) -> Found:
    layers = [case for case in catalogue.cases() if case.name.endswith("after-conv")]
    for case in [*zoo.cases()[:4] * 4, *generator.sample(layers, 30)]:
        flow = generator.choice(board.flows[1:])
        with suppress(ModelFailure):  # A known bug, as above.
            Subject(board, case, flow)
            yield in_rewrite(board, case, flow, generator)


def state(board: Board, generator: random.Random, _: argparse.Namespace) -> Found:
    for case, flow in product(STATEFUL * 3, board.flows[1:]):
        yield in_rewrite(board, case, flow, generator, "state")
    for case in STATEFUL:
        subject = Subject(board, case, "float")
        yield from (replace(subject.in_kernel(generator), where="state") for _ in range(4))


def floats(board: Board, generator: random.Random, _: argparse.Namespace) -> Found:
    for case in float_mutations.CASES:
        subject = float_mutations.WideSubject(board, case)
        yield from (subject.in_float_kernel(generator) for _ in range(6))


PARTS = {part.__name__: part for part in (lowered, rewrites, state, floats)}


def row(title: Sequence[str], found: Sequence[Outcome]) -> list[object]:
    caught = [each for each in found if each.caught]
    harmless = sum(each.effect <= 1 and not each.caught for each in found)
    named = sum(each.named for each in caught)
    return [*title, len(found), len(caught), named, harmless, len(found) - len(caught) - harmless]


def golden_line(outcome: Outcome) -> str:
    """The fault and its verdict, less the line of source, which moves with every edit."""
    cause = outcome.cause.known() if outcome.cause else {}
    cause.pop("source", None)
    fields = (f"{name}={value}" for name, value in cause.items())
    return f"{outcome.where} {outcome.subject}: {', '.join(fields) or 'passed'}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--board", default="native")
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--operators", type=int, default=60, help="cases of the catalogue")
    parser.add_argument("--golden", action="store_true", help=f"rewrite its files in {GOLDEN}")
    args, found = parser.parse_args(), []
    for each in outcomes(args):
        found.append(each)
        if not each.caught:
            print(f"survived, effect {each.effect:g}: {each.where} {each.subject}", flush=True)
        elif not each.named:
            print(f"caught, not named: {each.where} {each.subject}\n{each.message}", flush=True)
    kinds = sorted({(each.where, each.fault) for each in found})
    rows = [
        row(kind, [each for each in found if (each.where, each.fault) == kind]) for kind in kinds
    ]
    header = ["in", "fault", "planted", "caught", "named", "within tolerance", "past it, passed"]
    print(format_table(header, [*rows, row(["all", ""], found)], right=range(2, 7)))


if __name__ == "__main__":
    main()
