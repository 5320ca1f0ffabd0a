"""Files, caches and child processes, for every package."""

from harness._system._cache import (
    Cache,
    cache_folder,
    cache_root,
    exclusive,
    is_bypassed,
    is_switched_on,
    try_lock,
    write_atomically,
)
from harness._system._children import Child, find_tool, kill, run_to_end, spawn
from harness._system._formats import Document, JsonFormat, structure, unchanged
from harness._system._imports import collecting_later, import_large, on_first_use, without_stderr
from harness._system._isolated import call_isolated
from harness._system._loaded_code import LoadedCode
from harness._system._out_folder import LEDGER, OutFolder
from harness._system._toml import TomlTable, read_toml, resolve
from harness._system._workers import Channel, HungUp, Worker, WorkerPool

__all__ = [
    "LEDGER",
    "Cache",
    "Channel",
    "Child",
    "Document",
    "HungUp",
    "JsonFormat",
    "LoadedCode",
    "OutFolder",
    "TomlTable",
    "Worker",
    "WorkerPool",
    "cache_folder",
    "cache_root",
    "call_isolated",
    "collecting_later",
    "exclusive",
    "find_tool",
    "import_large",
    "is_bypassed",
    "is_switched_on",
    "kill",
    "on_first_use",
    "read_toml",
    "resolve",
    "run_to_end",
    "spawn",
    "structure",
    "try_lock",
    "unchanged",
    "without_stderr",
    "write_atomically",
]
