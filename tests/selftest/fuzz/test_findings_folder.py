import errno
import json
import os
import shutil
import time
from types import SimpleNamespace

import pytest

from harness import BenchFault, ModelFailure
from harness.flows import Flow
from harness.fuzz import FuzzOptions, fuzz
from tests.support.projects import is_alive


def raises(_module):
    raise RuntimeError("planted")


RAISING = Flow("raising", base="float", passes=[raises])


@pytest.fixture
def run(native, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.fuzz._shrinking._MOST_ATTEMPTS", 0)
    plain = {"graphs": 1, "only": "relu", "workers": 1, "out": tmp_path}
    return lambda **options: fuzz(native, FuzzOptions(**plain | options))


def test_a_run_replaces_nothing_of_the_users_or_of_an_earlier_run(run, tmp_path):
    (tmp_path / "findings.json").write_text("mine")
    (first,) = run(flow=RAISING).new
    text = first.test.read_text()
    (taken := first.test.with_name(f"{first.test.stem}_2.pt")).write_text("my tensors")
    (second,) = run(flow=RAISING, seed=1).new
    assert (first.test.read_text(), taken.read_text()) == (text, "my tensors")
    assert (tmp_path / "findings.json.orig").read_text() == "mine"
    tests = {
        file.name: json.loads(file.read_text())["findings"][0]["test"]
        for file in tmp_path.glob("findings*.json")
    }
    assert tests == {
        "findings-raising.json": first.test.name,
        "findings-raising-2.json": f"{first.test.stem}_3.py",
        "findings.json": second.test.name,
    }


def test_a_disk_that_fills_hides_no_finding_and_a_full_one_is_refused(run, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fills(*_):
        monkeypatch.setattr("harness._system._out_folder.write_atomically", full)

    monkeypatch.setattr("harness.fuzz._steering.Steering.learn", fills)
    with pytest.raises(ModelFailure, match=r"(?s)planted.*class Model.*No space left"):
        run(flow=RAISING).raise_on_new_causes()
    with pytest.raises(BenchFault, match="No space left"):
        run()


def test_a_compiler_that_raises_in_a_full_temporary_folder_is_no_finding(run, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(BenchFault, match=r"temporary folder .* is full"):
        run(flow=RAISING).raise_on_new_causes()


def test_a_wrong_option_is_no_finding(run, tmp_path):
    with pytest.raises(BenchFault, match="needs a quantized flow"):
        run(quantized_io=True)
    with pytest.raises(BenchFault, match="The quantizer of the flow mine returned"):
        run(flow=Flow("mine", base="int8", quantizer=lambda: 1))
    assert not list(tmp_path.glob("test_*"))


def test_a_weak_pass_is_counted_apart(run, monkeypatch):
    assert run().passed == 1
    monkeypatch.setattr("harness.verdict._board_link.weaknesses", lambda *_: ("It is constant.",))
    report = run()
    assert (report.passed, report.weak) == (0, 1) and "1 proved little" in str(report)


def test_an_accepted_finding_is_known_but_a_run_without_a_pass_proves_nothing(run, tmp_path):
    assert run(flow=RAISING).new
    with pytest.raises(BenchFault, match="Copy it to another place"):
        run(flow=RAISING, known=tmp_path / "findings.json")
    ours = tmp_path / "ours.json"
    for encoding in ("utf-8-sig", "utf-16"):  # The second time, it accepts what was accepted.
        ours.write_text((tmp_path / "findings.json").read_text(), encoding)
        report = run(flow=RAISING, known=ours)
        assert [(each.status, each.accepted_as) for each in report.findings] == [("known", "new")]
    with pytest.raises(BenchFault, match="Of 1 graph none passed"):
        report.raise_on_new_causes()
    assert run(flow=Flow("other", base="float", passes=[lambda _: 1 / 0]), known=ours).new
    ours.write_text('{"format": "et-hil findings", "version": 1, "findings": [{"status": "new"}]}')
    with pytest.raises(BenchFault, match="it lacks 'cause'"):
        run(known=ours)


def test_a_hang_costs_one_graph_and_ends_all_that_it_started(run, tmp_path, monkeypatch):
    def hangs(_module):
        if not os.fork():
            with (tmp_path / "children").open("a") as file:
                print(os.getpid(), file=file)
        time.sleep(600)

    monkeypatch.setattr("harness.fuzz._shrinking._MOST_ATTEMPTS", 9)
    (finding,) = run(flow=Flow("hanging", base="float", passes=[hangs]), compile_seconds=10).new
    (child,) = (tmp_path / "children").read_text().split()
    assert finding.cause.kind == "hang" and not is_alive(child)
