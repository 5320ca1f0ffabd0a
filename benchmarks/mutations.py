"""Plants faults in kernels and in lowered graphs, over the catalogue and the zoo, and counts them.

Run from the checkout: python -m benchmarks.mutations --board qemu-m33
"""

from __future__ import annotations

import argparse
import random
import tempfile
from collections.abc import Iterator, Sequence

from harness import ModelFailure
from harness._text import format_table
from harness.models import catalogue, zoo
from harness.run import open_board
from tests.support.mutations import Outcome, Subject, mutating_lab


def outcomes(args: argparse.Namespace) -> Iterator[Outcome]:
    generator = random.Random(args.seed)
    with tempfile.TemporaryDirectory() as folder:
        lab = mutating_lab(folder, args.board)
        with open_board("mutating", lab=lab, sanitize=True) as board:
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
                    continue  # One of tests/suites/known_bugs.toml, which fails without a fault.
                yield from (subject.in_kernel(generator) for _ in range(in_kernels))
                yield from filter(None, (subject.in_graph(generator) for _ in range(in_graph)))


def row(title: Sequence[str], found: Sequence[Outcome]) -> list[object]:
    caught = [each for each in found if each.caught]
    harmless = sum(each.effect <= 1 and not each.caught for each in found)
    named = sum(each.named for each in caught)
    return [*title, len(found), len(caught), named, harmless, len(found) - len(caught) - harmless]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--board", default="native")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--operators", type=int, default=60, help="cases of the catalogue")
    found = []
    for each in outcomes(parser.parse_args()):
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
