"""The beginning and the end of a run's record."""

from __future__ import annotations

import os
import platform
import subprocess
import uuid
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from harness._text import printable
from harness.record._baseline import Baseline
from harness.record._history import History
from harness.record._losses import lost_since_whole_night, usual_results, vanished
from harness.record._result import RunRecord
from harness.record._review import Review, review_as_recorded
from harness.record._standing import earlier_nights

_GIT_SECONDS = 20


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def new_run(board: str, *, project: Path, arguments: str = "", baseline: str = "") -> RunRecord:
    return RunRecord(
        uid=uuid.uuid4().hex,
        started=now(),
        board=printable(board),
        host=printable(platform.node()),
        commit=commit_of(project),
        arguments=printable(arguments),
        baseline=printable(baseline),
        project=printable(str(project)),
    )


def finish_run(
    history: History,
    run: RunRecord,
    exit_status: int,
    baseline: Baseline | None = None,
    deselected: Collection[str] = (),
) -> Review:
    """Gives the verdict and records it, with an exit status that agrees with it.

    `baseline` is what the run was gated on, if it got as far as its last test.
    """
    run = replace(run, finished=now(), exit_status=exit_status)
    if run.gated_on_history:
        setups = {night.setup for night in earlier_nights(history, run)}
        run = replace(run, repeats_setup=run.setup in setups - {""})
    found = review_as_recorded(history, run)
    results = [entry.result for entry in found.entries]
    if baseline and run.baseline:
        usual = usual_results(history, run)
        found = replace(found, vanished=vanished(baseline, run, results, deselected, usual))
    elif baseline:
        run, reported = replace(run, held_to_nights=True), [each.result for each in found.escaped()]
        gone = lost_since_whole_night(history, run, results, deselected, reported=reported)
        found = replace(found, run=run, vanished=gone)
    troubles = tuple(found.troubles())
    status = exit_status or int(bool(troubles))
    run = replace(run, vanished=found.vanished, troubles=troubles, exit_status=status)
    return replace(found, run=history.save_run(run))


def commit_of(project: Path) -> str:
    """Empty outside a git checkout."""
    try:
        status = subprocess.run(
            ["git", "status", "--porcelain=v2", "--branch", "--untracked-files=no"],
            cwd=project,
            # Without this, git takes the index's lock and can fail the user's own commands.
            env=os.environ | {"GIT_OPTIONAL_LOCKS": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
            check=True,
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return ""
    commit = next((line.split()[2] for line in status if line.startswith(b"# branch.oid")), b"")
    if not commit.isalnum():
        return ""
    dirty = any(not line.startswith(b"#") for line in status)
    return f"{commit.decode()}-dirty" if dirty else commit.decode()
