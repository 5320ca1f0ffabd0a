import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from harness import BenchFault
from harness.lab import board_types, load_lab

CLEAN = """version = 1
[settings]
mcux_sdk_dir = "sdk é"
[boards.left]
type = "rt700"
probe = "ABC"
baud = 460800
power_cycle_command = ["hub", "port 2"]
pools.program = "2 MiB"
timeouts.run = 30
"""


def load(folder, content):
    path = folder / "lab.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_lab(path)


def test_a_clean_file(tmp_path):
    (bench,) = load(tmp_path, CLEAN).benches("rt700")
    assert (bench.name, bench.probe, bench.baud, bench.timeouts.run) == ("left", "ABC", 460800, 30)
    assert bench.pools["program"] == 2 << 20
    assert bench.settings["mcux_sdk_dir"] == tmp_path / "sdk é"
    assert bench.power_cycle_command == ("hub", "port 2")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace('"rt700"', '"RT700"').replace("baud", "Baud").replace("[boards", "[BOARDS"),
        CLEAN.replace("460800", '"460800"').replace("30", '"30"').replace("= 1", '= "1"'),
        CLEAN.replace('"2 MiB"', "2097152"),
        CLEAN.replace('["hub", "port 2"]', "\"hub 'port 2'\""),
        CLEAN.replace("sdk é", "./other/../sdk é"),
        CLEAN.replace("sdk é", "~/sdk é"),
    ],
    ids=lambda _: "",
)
def test_however_it_was_saved_it_reads_the_same(tmp_path, monkeypatch, saved):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load(tmp_path, saved) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("probe", "prob"), r"(?s)prob.* is no known key.*Did you mean .?probe"),
        (CLEAN.replace("pools.program", "pools.programme"), r"Did you mean .?program"),
        (CLEAN.replace('"rt700"', '"rt600"'), r"Did you mean .?rt700"),
        (CLEAN + "BAUD = 9600", "is given twice"),
        (CLEAN.replace("version = 1", "version = 2"), "has format version 2"),
        (CLEAN.replace("460800", "-1"), "baud"),
        (CLEAN.replace("460800", '"fast"'), "baud"),
        (CLEAN.replace("2 MiB", "a lot"), "program"),
        (CLEAN + '[boards.right]\ntype = "rt700"\nprobe = "abc"', "is also that of left"),
        ("[boards", "is not valid TOML"),
        (b"\x89PNG\xff\xfe", "lab.toml"),
        ("#" * 2_000_000, "larger than 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_file_is_named_with_its_fault(tmp_path, content, message):
    with pytest.raises(BenchFault, match=message) as caught:
        load(tmp_path, content)
    assert str(tmp_path / "lab.toml") in str(caught.value)
    assert caught.value.hint


def test_a_missing_file(tmp_path):
    with pytest.raises(BenchFault, match=r"absent\.toml"):
        load_lab(tmp_path / "absent.toml")


def test_a_board_is_found_in_any_letter_case(tmp_path):
    assert load(tmp_path, CLEAN).benches("LEFT")[0].name == "left"
    assert load_lab().benches("QEMU_M33")[0].name == "qemu-m33"


def test_an_unknown_board_lists_the_known():
    with pytest.raises(BenchFault, match=r"native.*qemu-m33.*rt700"):
        load_lab().benches("arduino")


def test_a_board_file_reads_the_same_in_utf_16_with_crlf(tmp_path):
    folder = Path(shutil.copytree(board_types()["rt700"], tmp_path / "my é" / "rt700"))
    file = folder / "board.toml"
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode("utf-16"))
    original = load_lab().benches("rt700")[0].type
    assert replace(load_lab().benches(str(folder))[0].type, folder=original.folder) == original
