"""Every run's results, in one database."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

from harness._metrics import METRICS
from harness._text import json_text
from harness.errors import BenchFault
from harness.record._database import connect, explained, locate, transaction
from harness.record._formats import (
    comparison_from_plain,
    result_from_plain,
    result_to_plain,
    run_from_plain,
    to_plain,
)
from harness.record._gate import Entry
from harness.record._result import (
    Conditions,
    RunRecord,
)

_RUN_COLUMNS = ("number", "uid", "started", "board")
_OWN_COLUMNS = ("part", "status", "count", "error", "program_hash")
_SHARED_COLUMNS = ("conditions", "origin", "operators")
_COLUMNS = (
    "name, memory, part, status, count, error, program_hash, "
    "conditions, origin, operators, reference, comparison, details"
)
_INSERT = f"INSERT INTO results (run, {_COLUMNS}) VALUES ({', '.join('?' * 14)})"


@dataclass(slots=True)
class HistoryPoint:
    """A result's headline figures."""

    run: int
    status: str
    count: int | None
    error: float | None
    memory: int | None
    program_hash: str
    conditions: Conditions | None
    image_hash: str
    error_unit: str = ""
    pools: Mapping[str, int] | None = None
    metrics: Sequence[float | None] = ()
    """The value of each metric, in the order of METRICS."""

    @property
    def code(self) -> tuple[str, str]:
        return self.program_hash, self.image_hash


def _in_order(runs: Sequence[RunRecord]) -> list[RunRecord]:
    """Sorts runs by time, but a machine's runs keep their order when its clock is set back."""
    latest: dict[tuple[str, str], str] = {}
    order = {}
    for run in sorted(runs, key=lambda run: run.number):
        machine = run.merged_from, run.host
        latest[machine] = max(latest.get(machine, ""), run.started)
        order[run.number] = latest[machine], run.number
    return sorted(runs, key=lambda run: order[run.number])


def _combined(ours: RunRecord, theirs: RunRecord) -> RunRecord:
    """Two copies of one run. Either may have been added to since it was copied."""
    return replace(
        ours if ours.finished else theirs,
        merged_from=ours.merged_from,
        accepted=tuple(dict.fromkeys(ours.accepted + theirs.accepted)),
        acceptances=tuple(dict.fromkeys(ours.acceptances + theirs.acceptances)),
        night=max(ours.night, theirs.night, key=lambda night: sum(bool(b.run) for b in night)),
    )


class History:
    """The database in a results folder. With `write`, it is created if there is none."""

    def __init__(self, results: str | os.PathLike[str], *, write: bool = False) -> None:
        self.path = locate(Path(results))
        self._connection = connect(self.path, write=write)

    @staticmethod
    def exists(results: Path) -> bool:
        return locate(results).exists()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def save_run(self, run: RunRecord) -> RunRecord:
        """Add a run, or update the one with its `uid`. Returns it with its number."""
        with explained(self.path), transaction(self._connection):
            return self._save_run(run)

    def add(self, run: RunRecord, entries: Iterable[Entry]) -> None:
        """Once this returns, the entries outlive a kill."""
        with explained(self.path), transaction(self._connection):
            rows = [(run.number, *self._row(entry)) for entry in entries]
            self._connection.executemany(_INSERT, rows)

    def runs(self, board: str | None = None) -> list[RunRecord]:
        """Oldest first."""
        query = "SELECT number, uid, started, board, details FROM runs"
        with explained(self.path):
            runs = [
                run_from_plain(json.loads(details) | dict(zip(_RUN_COLUMNS, row, strict=True)))
                for *row, details in self._connection.execute(query)
            ]
        return [run for run in _in_order(runs) if board in (None, run.board)]

    def runs_before(self, run: RunRecord) -> list[RunRecord]:
        """The earlier runs on the same board, oldest first. All of them if `run` is not here."""
        return list(takewhile(lambda each: each.uid != run.uid, self.runs(run.board)))

    def runs_up_to(self, run: RunRecord, most: int) -> list[RunRecord]:
        """The last runs on the same board, ending with `run`."""
        return [*self.runs_before(run), run][-most:]

    def runs_of_night(self, run: RunRecord) -> list[RunRecord]:
        """`run`, and those here of the other boards of its night. The bad ones come first."""
        uids = {run.uid, *(board.run for board in run.night)}
        runs = [each for each in self.runs() if each.uid in uids]
        return sorted(runs, key=lambda each: each.exit_status == 0)

    def find(self, name: str = "latest", board: str | None = None) -> RunRecord:
        """Finds a run by number, `latest`, `previous`, or the start of its date, commit or uid."""
        runs, wanted = self.runs(board), name.strip().lower()
        if wanted == "latest":
            found = runs
        elif wanted == "previous":
            found = [
                run
                for run in runs[:-1]
                if (run.board, run.is_benchmark) == (runs[-1].board, runs[-1].is_benchmark)
            ]
        else:
            found = [run for run in runs if str(run.number) == wanted]
            if not found and len(wanted) >= 6:
                found = [
                    run
                    for run in runs
                    if any(
                        text.lower().startswith(wanted)
                        for text in (run.started, run.commit, run.uid)
                    )
                ]
        if not found:
            raise BenchFault(
                f"{self.path} has no run {name!r}" + (f" on {board}." if board else "."),
                hint="`et-hil history` lists the runs. Name one by its number, date or commit, "
                "or as latest or previous.",
            )
        return found[-1]

    def entries(self, run: RunRecord, name: str | None = None) -> Iterator[Entry]:
        """Yields a run's entries in the order in which they were recorded, or
        only those of `name`.
        """
        where, values = ("AND name = ?", [name]) if name else ("", [])
        query = f"SELECT {_COLUMNS} FROM results WHERE run = ? {where} ORDER BY rowid"
        with explained(self.path):
            for row in self._connection.execute(query, [run.number, *values]):
                yield self._entry(row)

    def series(
        self, runs: Sequence[RunRecord], *, detailed: bool = False
    ) -> dict[str, list[HistoryPoint]]:
        """Each result's history by its name: a point for each of `runs` in which it reached a
        board.

        `detailed` adds the further figures, and the results that never got that far.
        """
        query = "SELECT name, status, count, error, memory, program_hash, conditions, origin"
        if detailed:
            keys = ("error_unit", "memory", *(f"metrics.{name}" for name in METRICS))
            query += "".join(f", json_extract(details, '$.{key}')" for key in keys)
        query += " FROM results WHERE run = ?"
        if not detailed:
            query += " AND conditions IS NOT NULL"
        series: dict[str, list[HistoryPoint]] = {}
        known: dict[tuple[int, int], tuple[Conditions | None, str]] = {}
        pools = cache(json.loads)
        with explained(self.path):
            for run in runs:
                for row in self._connection.execute(query, [run.number]):
                    name, status, count, error, memory, program = row[:6]
                    if (shared := known.get(row[6:8])) is None:
                        conditions, origin = map(self._shared, row[6:8])
                        image = (origin or {}).get("image_hash", "")
                        shared = known[row[6:8]] = conditions and Conditions(*conditions), image
                    point = HistoryPoint(run.number, status, count, error, memory, program, *shared)
                    if detailed:
                        point.error_unit, point.metrics = row[8] or "", row[10:]
                        point.pools = row[9] and pools(row[9])
                    series.setdefault(name, []).append(point)
        return series

    def names(self, run: RunRecord, statuses: Collection[str] = ()) -> set[str]:
        """The names of a run's results, or of those that ended in one of `statuses`."""
        query = "SELECT name, status FROM results WHERE run = ?"
        with explained(self.path):
            rows = self._connection.execute(query, [run.number])
            return {name for name, status in rows if not statuses or status in statuses}

    def statuses(self, run: RunRecord) -> dict[str, int]:
        """How many tests of the run ended in each way."""
        query = "SELECT status, count(*) FROM results WHERE run = ? AND part = 1 GROUP BY status"
        with explained(self.path):
            return dict(self._connection.execute(query, [run.number]))

    def checked_less(self, run: RunRecord) -> int:
        """How many of the tests that passed have a result with caveats."""
        query = (
            "SELECT count(DISTINCT json_extract(details, '$.test')) FROM results "
            "WHERE run = ? AND status = 'passed' AND "
            "coalesce(json_type(details, '$.unchecked'), json_type(details, '$.warnings')) NOT NULL"
        )
        with explained(self.path):
            return int(self._connection.execute(query, [run.number]).fetchone()[0])

    def merge(self, other: History) -> tuple[int, int]:
        """Add what `other` has and this lacks, or nothing. Returns the runs and results added."""
        runs_added = results_added = 0
        with explained(self.path), transaction(self._connection):
            ours = {run.uid: run for run in self.runs()}
            offered = other.runs()
            source = min(offered, key=lambda run: run.number).uid if offered else ""
            for theirs in offered:
                known = ours.get(theirs.uid)
                theirs = replace(theirs, merged_from=theirs.merged_from or source)
                run = self._save_run(_combined(known, theirs) if known else theirs)
                # A run merged while it was going has grown since, and only at its end.
                query = "SELECT count(*) FROM results WHERE run = ?"
                (present,) = self._connection.execute(query, [run.number]).fetchone()
                rows, shared = other._rows_from(theirs, present)
                self._connection.executemany(_INSERT, [(run.number, *row) for row in rows])
                self._connection.executemany("INSERT OR IGNORE INTO shared VALUES (?, ?)", shared)
                runs_added += known is None
                results_added += len(rows)
        return runs_added, results_added

    def _rows_from(self, run: RunRecord, start: int) -> tuple[list[Any], list[tuple[int, str]]]:
        query = f"SELECT {_COLUMNS} FROM results WHERE run = ? ORDER BY rowid LIMIT -1 OFFSET ?"
        with explained(self.path):
            rows = self._connection.execute(query, [run.number, start]).fetchall()
            keys = {key for row in rows for key in row[7:11] if key is not None}
            return rows, [(key, self._shared_text(key)) for key in keys]

    def _save_run(self, run: RunRecord) -> RunRecord:
        details = to_plain(run)
        for column in _RUN_COLUMNS:
            details.pop(column, None)
        self._connection.execute(
            "INSERT INTO runs (uid, started, board, details) VALUES (?, ?, ?, ?) "
            "ON CONFLICT (uid) DO UPDATE SET details = excluded.details",
            [run.uid, run.started, run.board, json_text(details)],
        )
        query = "SELECT number FROM runs WHERE uid = ?"
        return replace(run, number=self._connection.execute(query, [run.uid]).fetchone()[0])

    def _row(self, entry: Entry) -> list[object]:
        result, details = entry.result, result_to_plain(entry.result)
        comparison = to_plain(entry.comparison) if entry.comparison else {}
        row: list[object] = [result.name, sum(result.memory.values()) if result.memory else None]
        row += [details.pop(column, None) for column in _OWN_COLUMNS]
        row += [self._share(details.pop(column, None)) for column in _SHARED_COLUMNS]
        row.append(self._share(comparison.pop("reference", None)))
        return [*row, json_text(comparison) if comparison else None, json_text(details)]

    def _entry(self, row: Sequence[Any]) -> Entry:
        *_, reference, comparison, details = row
        columns = [*row[2:7], *map(self._shared, row[7:10])]
        named = zip((*_OWN_COLUMNS, *_SHARED_COLUMNS), columns, strict=True)
        result = result_from_plain(json.loads(details) | {k: v for k, v in named if v is not None})
        if comparison is None:
            return Entry(result)
        plain = json.loads(comparison)
        if reference is not None:
            plain["reference"] = self._shared(reference)
        return Entry(result, comparison_from_plain(plain))

    def _share(self, value: object) -> int | None:
        if value is None:
            return None
        text = json_text(value)
        key = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big", signed=True)
        self._connection.execute("INSERT OR IGNORE INTO shared VALUES (?, ?)", [key, text])
        return key

    def _shared(self, key: int | None) -> Any:
        return None if key is None else json.loads(self._shared_text(key))

    def _shared_text(self, key: int) -> str:
        row = self._connection.execute("SELECT json FROM shared WHERE id = ?", [key]).fetchone()
        if row is None:
            raise ValueError("a result refers to a row that is missing")
        return str(row[0])
