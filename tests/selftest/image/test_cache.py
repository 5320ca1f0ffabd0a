import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BenchFault
from harness._system import Cache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ET_HIL_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("ET_HIL_CACHE_MB", "1")
    return Cache("things")


@pytest.mark.parametrize("file", ["data", "manifest.json"])
@pytest.mark.parametrize("content", [b"", b"[1]", b"contenT", None])
def test_a_damaged_entry_counts_as_absent_and_is_replaced(cache, file, content):
    cache.put("key", {"data": b"content"})
    path = cache.path("key") / file
    path.unlink() if content is None else path.write_bytes(content)
    assert cache.get("key") is None
    cache.put("key", {"data": b"content"})
    assert cache.get("key") == {"data": b"content"}


def test_the_size_is_bounded_and_the_least_recently_used_go_first(cache):
    for number in range(30):
        cache.put(f"key{number}", {"data": bytes(100_000)})
        os.utime(cache.path(f"key{number}"), (number, number))
        assert cache.get("key0")
    assert sum(file.stat().st_size for file in cache.folder.rglob("data")) <= 1_000_000
    assert cache.get("key29")
    assert not cache.get("key1")


def test_concurrent_writers_never_show_a_reader_a_mixture(cache):
    def churn(byte):
        found = []
        for _ in range(40):
            Cache("things").put("key", {"a": bytes([byte]) * 5000, "b": bytes([byte]) * 5000})
            found.append(cache.get("key"))
        return [files for files in found if files]

    with ThreadPoolExecutor(4) as pool:
        seen = [files for found in pool.map(churn, range(4)) for files in found]
    assert seen
    assert all(files["a"] == files["b"] for files in seen)


def test_a_writer_killed_half_way_leaves_no_entry_and_is_cleaned_up(cache):
    script = """
import os
from harness._system import Cache
class Fatal(dict):
    def items(self):
        yield "first", b"written"
        os.kill(os.getpid(), 9)
Cache("things").put("key", Fatal())
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGKILL
    assert not cache.path("key").exists()
    cache.put("other", {"data": b""})
    assert not list(cache.folder.glob(".staging-*"))


def test_a_wrong_limit_is_named(cache, monkeypatch):
    monkeypatch.setenv("ET_HIL_CACHE_MB", "2 GB")
    with pytest.raises(BenchFault, match="ET_HIL_CACHE_MB is '2 GB'"):
        Cache("things")


def test_a_warm_cache_that_cannot_be_written_is_read_and_takes_new_entries_elsewhere(cache):
    cache.put("old", {"data": b"old"})
    # Root may write anywhere, but nobody can open a folder as a lock file.
    (cache.folder / ".lock").unlink()
    (cache.folder / ".lock").mkdir()
    assert cache.put("new", {"data": b"new"})
    assert not (cache.folder / "new").exists()
    assert (cache.path("new") / "data").read_bytes() == b"new"
    assert [Cache("things").get(key) for key in ("old", "new")] == [
        {"data": b"old"},
        {"data": b"new"},
    ]


def test_a_cache_that_cannot_be_created_leaves_nothing_behind(tmp_path):
    (tmp_path / "file").touch()
    script = """
from harness._system import Cache, cache_folder
cache = Cache("things")
with cache.producing("key"):
    assert cache.put("key", {"data": b"content"})
assert cache.get("key") == {"data": b"content"}
(cache_folder("builds") / "file").touch()
"""
    places = {"ET_HIL_CACHE_DIR": str(tmp_path / "file/cache"), "TMPDIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | places)
    assert [each.name for each in tmp_path.iterdir()] == ["file"]


def test_a_bypassed_cache_is_neither_read_nor_written(cache, monkeypatch):
    cache.put("key", {"data": b"old"})
    monkeypatch.setenv("ET_HIL_NO_CACHE", "1")
    cache.put("key", {"data": b"new"})
    assert cache.get("key") is None
    assert (cache.folder / "key/data").read_bytes() == b"old"
