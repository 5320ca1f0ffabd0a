"""No command replaces or deletes a file that it did not write, or that was edited since."""

import hashlib
import json
import shutil

import pytest

from harness import BenchFault
from harness._system import OutFolder


def contents(folder):
    files = (each for each in folder.rglob("[!.]*") if each.is_file())
    return {str(each.relative_to(folder)): each.read_bytes() for each in files}


def test_its_own_files_are_replaced_and_removed_also_after_a_move(tmp_path):
    OutFolder(tmp_path / "a").write({"x": b"1", "deep/er/y": b"2"})
    out = OutFolder(shutil.move(tmp_path / "a", tmp_path / "b"))
    out.write({"x": b"3"}, remove=out.own())
    assert contents(out.path) == {"x": b"3"}
    assert not (out.path / "deep").exists()


@pytest.mark.parametrize("was_written_first", [False, True])
def test_a_users_file_stops_all_writing(tmp_path, was_written_first):
    out = OutFolder(tmp_path)
    out.write({"other": b"1", **({"x": b"1"} if was_written_first else {})})
    (tmp_path / "x").write_bytes(b"mine")
    with pytest.raises(BenchFault, match="has x, which et-hil did not write"):
        out.write({"new": b"2", "x": b"2"}, remove=["other"])
    assert contents(tmp_path) == {"other": b"1", "x": b"mine"}


def test_a_users_file_is_not_removed(tmp_path):
    OutFolder(tmp_path).write({"edited": b"1"})
    for name in ("edited", "foreign"):
        (tmp_path / name).write_bytes(b"mine")
    OutFolder(tmp_path).write({}, remove=["edited", "foreign"])
    assert contents(tmp_path) == {"edited": b"mine", "foreign": b"mine"}


def test_setting_aside_keeps_every_version(tmp_path):
    for version in (b"first", b"second"):
        (tmp_path / "x").write_bytes(version)
        OutFolder(tmp_path, set_aside=True).write({"x": b"ours"})
    assert contents(tmp_path) == {"x": b"ours", "x.orig": b"first", "x.orig1": b"second"}


def test_a_ledger_that_was_sent_reaches_nothing_outside_its_folder(tmp_path):
    (tmp_path / "precious").write_bytes(b"mine")
    (sent := tmp_path / "sent").mkdir()
    (sent / "link").symlink_to(tmp_path)
    checksum = [hashlib.sha256(b"mine").hexdigest()]
    names = ["../precious", "link/precious", str(tmp_path / "precious")]
    (sent / ".et-hil-written.json").write_text(json.dumps(dict.fromkeys(names, checksum)))
    OutFolder(sent).write({}, remove=names)
    assert (tmp_path / "precious").read_bytes() == b"mine"
