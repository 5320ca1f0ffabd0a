"""The record of a run that starts now, here."""

from __future__ import annotations

import os
import platform
import subprocess
import uuid
from datetime import UTC, datetime
from pathlib import Path

from harness._text import printable
from harness.record._result import RunRecord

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
    )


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
    return commit.decode() + "-dirty" * dirty
