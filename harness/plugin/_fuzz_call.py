"""What a test calls as `fuzz`."""

from __future__ import annotations

import re
from dataclasses import replace

import pytest

from harness._options import method_takes
from harness.flows import find_flow, is_registered
from harness.fuzz import FuzzOptions, FuzzReport
from harness.plugin._calls import default_flow
from harness.plugin._observations import RAN_GRAPHS
from harness.plugin._recorder import results_folder
from harness.plugin._seeds import seed_of
from harness.run import Board


class Fuzz:
    def __init__(self, item: pytest.Item, board: Board) -> None:
        self._item, self._board, self._calls = item, board, 0

    @method_takes(FuzzOptions)
    def __call__(self, options: FuzzOptions) -> FuzzReport:
        __tracebackhide__ = True
        from harness.fuzz import fuzz

        item, flow = self._item, find_flow(options.flow or default_flow(self._item.config))
        self._calls += 1
        name = re.sub(r"[^\w.-]+", "-", item.nodeid).strip("-.")[-100:]
        name += f"-{self._calls}" if self._calls > 1 else ""
        options = replace(
            options,
            flow=flow,
            seed=seed_of(item) if options.seed is None else options.seed,
            out=options.out or results_folder(item.config) / "fuzz" / self._board.name / name,
        )
        held = vars(getattr(item, "module", None) or pytest)
        variable = next((key for key, value in held.items() if value is flow), "")
        code = f"run_path({str(item.path)!r})[{variable!r}]" if variable else ""
        report = fuzz(self._board, options, flow_code="" if is_registered(flow) else code)
        item.stash[RAN_GRAPHS] = report.passed > 0
        item.add_report_section("call", "generated graphs", str(report))
        report.raise_on_new_causes()
        return report
