"""The SQLite file: created whole, migrated in one transaction, or refused untouched."""

from __future__ import annotations

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from harness.errors import BenchFault

FILE_NAME = "results.sqlite"

_APPLICATION_ID = int.from_bytes(b"EHIL", "big")
_MAGIC = b"SQLite format 3\x00"
_HEADER_BYTES = 100
_BUSY_SECONDS = 120
_KEEP_IT = "It was left as it is. Restore it from a copy, move it aside, or name another folder."
_already_checked: set[Path] = set()

# Entry n takes a file from version n to n + 1. A released entry never changes.
MIGRATIONS: list[tuple[str, ...]] = [
    (
        """CREATE TABLE runs (
            number INTEGER PRIMARY KEY,
            uid TEXT NOT NULL UNIQUE,
            started TEXT NOT NULL,
            board TEXT NOT NULL,
            details TEXT NOT NULL
        )""",
        # What many results share is kept once, under its hash, which is the same in every file.
        "CREATE TABLE shared (id INTEGER PRIMARY KEY, json TEXT NOT NULL)",
        """CREATE TABLE results (
            run INTEGER NOT NULL REFERENCES runs,
            name TEXT NOT NULL,
            part INTEGER NOT NULL,
            status TEXT NOT NULL,
            count INTEGER,
            error REAL,
            memory INTEGER,
            program_hash TEXT,
            conditions INTEGER REFERENCES shared,
            origin INTEGER REFERENCES shared,
            operators INTEGER REFERENCES shared,
            reference INTEGER REFERENCES shared,
            comparison TEXT,
            details TEXT NOT NULL
        )""",
        "CREATE INDEX results_by_run ON results (run, name)",
    ),
    # The same tables. Their JSON has keys that version 1 would take for damage.
    (),
    # Likewise for version 2: causes, kernels, figures that are no number, and accepted losses.
    (),
    # Likewise for version 3: warnings, and the options that chose the tests.
    (),
    # Likewise for version 4: adaptations.
    (),
]


def locate(results: Path) -> Path:
    """The database in a results folder, or the file itself."""
    results = results.expanduser()
    return results if results.is_file() else results / FILE_NAME


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        raise BenchFault(
            f"The results database {path} cannot be used: {error}.",
            hint="Check the free space and the permissions of its folder, which must be on a "
            "local disk, and that no other program holds the file locked.",
        ) from error
    except (sqlite3.DatabaseError, ValueError, KeyError, TypeError) as error:
        raise _refusal(path, f"is damaged: {error}") from error


def connect(path: Path, *, write: bool) -> sqlite3.Connection:
    """Opens the history.

    Without `write` the file never changes: an old one is migrated in a copy.
    """
    with explained(path):
        if write and not path.exists():
            _create(path)
        _check_header(path)
        connection = _open(path, write=write)
        try:
            version = _version(connection, path)
            if write:
                _check_pages(connection, path)
                connection.execute("PRAGMA synchronous = NORMAL")
            elif not any(MIGRATIONS[version:]):
                return connection
            else:
                with closing(connection) as original:
                    connection = sqlite3.connect("", isolation_level=None)
                    original.backup(connection)
            if version < len(MIGRATIONS):
                _migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def _open(path: Path, *, write: bool) -> sqlite3.Connection:
    # Even a reader makes index files beside the database, which a read-only folder forbids.
    frozen = not write and not os.access(path.parent, os.W_OK) and not _log_of(path).exists()
    options = "mode=ro&immutable=1" if frozen else "mode=rw"
    uri = f"{path.absolute().as_uri()}?{options}"
    return sqlite3.connect(uri, uri=True, timeout=_BUSY_SECONDS, isolation_level=None)


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def _create(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        if path.exists():
            return
        partial = path.with_name(f".{path.name}.partial")
        partial.unlink(missing_ok=True)
        with closing(sqlite3.connect(partial, isolation_level=None)) as connection:
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            _migrate(connection)
            connection.execute("PRAGMA journal_mode = WAL")
        # SQLite would apply the log of a database that was moved aside to this new one.
        if _log_of(path).exists():
            _log_of(path).rename(path.with_name(f"{path.name}-wal.orphaned-{time.time_ns()}"))
        partial.rename(path)
    finally:
        os.close(folder)


def _check_header(path: Path) -> None:
    """Refuses a file that is not our database before SQLite, which may write to it, opens it."""
    if not path.exists():
        raise BenchFault(
            f"There is no results database at {path}.",
            hint="Run some board tests first, or name the folder they used with --results.",
        )
    # Closing a descriptor drops all of this process's locks on the file, SQLite's too. So a
    # database that may be open here (it was checked before, and has a log) is left to SQLite.
    if _log_of(path).exists() and path.resolve() in _already_checked:
        return
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if not header:
        raise _refusal(path, "is empty")
    if not header.startswith(_MAGIC):
        raise _refusal(path, "is not an SQLite database")
    if len(header) < _HEADER_BYTES:
        raise _refusal(path, "is damaged: it is cut short")
    if int.from_bytes(header[68:72], "big") != _APPLICATION_ID:
        raise _refusal(path, "is another program's SQLite database")
    _refuse_newer(path, int.from_bytes(header[60:64], "big"))
    _already_checked.add(path.resolve())


def _version(connection: sqlite3.Connection, path: Path) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    _refuse_newer(path, version)
    return version


def _refuse_newer(path: Path, version: int) -> None:
    if version > len(MIGRATIONS):
        raise BenchFault(
            f"The results database {path} has schema version {version}, which is newer than "
            f"this release's {len(MIGRATIONS)}.",
            hint="It was left as it is. Upgrade pytest-executorch-hil, or name another folder.",
        )


def _check_pages(connection: sqlite3.Connection, path: Path) -> None:
    verdict = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
    if verdict != "ok":
        raise _refusal(path, f"is damaged: {verdict.splitlines()[-1]}")


def _migrate(connection: sqlite3.Connection) -> None:
    with transaction(connection):
        # Read under the lock: another process may have been here first.
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        for number, statements in enumerate(MIGRATIONS[version:], version + 1):
            for statement in statements:
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {number}")


def _refusal(path: Path, cause: str) -> BenchFault:
    return BenchFault(f"The results database {path} {cause}.", hint=_KEEP_IT)
