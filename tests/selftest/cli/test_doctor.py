import re
from dataclasses import replace
from pathlib import Path

import pytest

from harness.device._device import Device
from harness.doctor import _installs, examine
from harness.lab import load_lab
from harness.lab._board_type import PublishedTime
from tests.support.labs import BOTH_BOARDS, archive, write_lab
from tests.support.rt700.bench import rehearsal
from tests.support.rt700.installs import needs_installs


def states(output):
    return {check: state for state, check in re.findall(r"^  (\w+|not run) +(\S+)", output, re.M)}


@pytest.fixture
def no_installs(monkeypatch):
    for name in ("EXECUTORCH_M33_PREFIX", "MCUX_SDK_DIR", "NEUTRON_LIB_DIR"):
        monkeypatch.delenv(name, raising=False)


def test_it_says_for_each_board_what_is_missing_and_how_to_get_it(et_hil, no_installs):
    status, output = et_hil("doctor")
    native, nsys, qemu, rt700, summary = output.split("\n\n")
    assert status == 0
    assert "MISSING" not in native
    assert "Set NEUTRON_CMODEL_DIR" in nsys
    assert "Set EXECUTORCH_M33_PREFIX" in qemu
    assert "Set MCUX_SDK_DIR" in rt700
    assert "Nothing is missing for: native." in summary


@pytest.mark.parametrize("board", BOTH_BOARDS)
def test_it_walks_the_chain_and_writes_a_report(et_hil, board):
    status, output = et_hil("doctor", "--board", board)
    assert status == 0, output
    report = Path("et-hil-doctor.txt").read_text()
    assert [states(report)[step] for step in ("flash", "counter", "inference")] == ["ok"] * 3
    assert "pyocd 0." in report


def test_without_a_runtime_it_still_proves_the_bench(et_hil, no_installs):
    status, output = et_hil("doctor", "--board", "qemu-m33")
    assert status == 2
    assert re.search(r"ok +counter +2\.000 instructions", output)
    assert re.search(r"not run +inference +needs runtime", output)


@pytest.mark.parametrize("count", [lambda _: 7, lambda turns: turns // 4], ids=["stuck", "slow"])
def test_a_wrong_counter_is_found(et_hil, tmp_path, monkeypatch, count):
    monkeypatch.setattr(Device, "spin", lambda _, turns: (count(turns), True))
    lab = write_lab(tmp_path, bare={"type": "qemu-m33", "runtime": False})
    status, output = et_hil("doctor", "--lab", lab, "--board", "bare")
    assert (status, states(output)["counter"]) == (2, "FAILED")


def test_it_ends_with_the_time_beside_the_published_one():
    (bench,) = load_lab().benches("native")
    published = PublishedTime("digits", "int8", 2000, 500_000_000, "Its maker")
    *_, last = examine(replace(bench, type=replace(bench.type, published=published)))
    pattern = r"takes ([\d,]+) µs at 1000 MHz; Its maker publishes 2,000 µs .* ([\d.]+) times"
    ours, ratio = re.search(pattern, last.detail).groups()
    assert float(ratio) == pytest.approx(int(ours.replace(",", "")) / 1000, abs=0.006)


def test_an_install_s_abi_and_parts_are_checked_before_anything_is_linked(
    et_hil, tmp_path, monkeypatch
):
    header = tmp_path / "include/executorch/runtime/executor/method.h"
    header.parent.mkdir(parents=True)
    header.touch()
    (tmp_path / "lib").mkdir()
    monkeypatch.setenv("EXECUTORCH_M33_PREFIX", str(tmp_path))

    def findings(float_abi):
        compiler = ["arm-none-eabi-gcc", "-mcpu=cortex-m33", f"-mfloat-abi={float_abi}"]
        for name in ("executorch", "executorch_core"):
            archive(
                tmp_path / f"lib/lib{name}.a", "float half(float x) { return x / 2; }", compiler
            )
        return et_hil("doctor")[1].split("\n\n")[2]

    assert re.search(r"MISSING +runtime .*libexecutorch\.a .*softfp", findings("softfp"))
    assert re.search(r"note +kernels .*lacks .*libcmsis-nn\.a \(for CMSIS-NN", findings("hard"))


def touch(file, content=b""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    return file.parent


def finding(check):
    (bench,) = load_lab().benches("rt700")
    return next(each for each in _installs.check_installs(bench) if each.check == check)


@pytest.mark.parametrize("named", [None, "", "lib/cm33/armgcc"])
def test_it_says_why_the_sdk_s_own_executorch_will_not_do(
    no_installs, tmp_path, monkeypatch, named
):
    executorch = tmp_path / "middleware/eiq/executorch"
    monkeypatch.setenv("MCUX_SDK_DIR", str(tmp_path))
    if named is not None:
        monkeypatch.setenv("EXECUTORCH_M33_PREFIX", str(executorch / named))
    assert "SDK's own" not in finding("runtime").detail
    touch(executorch / "lib/cm33/armgcc/libexecutorch.a")
    assert finding("runtime").state == "MISSING"
    assert re.search(r"(?s)SDK's own ExecuTorch.*Build ExecuTorch 1\.", finding("runtime").detail)


def test_it_says_when_the_neutron_driver_is_not_the_compiler_s(no_installs, tmp_path, monkeypatch):
    own = tmp_path / "packages/eiq_neutron_sdk/target/imxrt700/rt700/cm33"
    for folder, release in ((tmp_path / "sdk", b"3.1.1"), (own, b"3.2.0")):
        touch(folder / "libNeutronDriver.a", release)
        touch(folder / "libNeutronFirmware.a")
    monkeypatch.setenv("NEUTRON_LIB_DIR", str(tmp_path / "sdk"))
    assert "of no use without the compiler" in finding("driver").detail
    touch(tmp_path / "packages/eiq_neutron_sdk-3.2.0.dist-info/METADATA", b"Version: 3.2.0")
    monkeypatch.syspath_prepend(tmp_path / "packages")
    assert finding("driver").state == "note"
    assert f"Set NEUTRON_LIB_DIR to {own}." in finding("driver").detail
    monkeypatch.setenv("NEUTRON_LIB_DIR", str(own))
    assert finding("driver").state == "ok"


def test_a_probe_that_may_not_be_opened_gets_its_udev_rule(et_hil, tmp_path, monkeypatch):
    def plug_in(number, vendor, product):
        values = {"idVendor": vendor, "idProduct": product, "busnum": 1, "devnum": number}
        for name, value in values.items():
            touch(tmp_path / f"1-{number}" / name, f"{value}\n".encode())

    monkeypatch.setattr(_installs, "_USB_DEVICES", tmp_path)
    monkeypatch.setattr(_installs, "_USB_NODES", tmp_path / "nodes")
    plug_in(8, "1366", "1020")
    assert 'ATTR{idVendor}=="1366", ATTR{idProduct}=="1020"' in finding("udev").detail
    plug_in(9, "1fc9", "0143")
    status, output = et_hil("doctor", "--board", "rt700")
    assert (status, states(output)["udev"]) == (2, "MISSING")
    assert 'ATTR{idVendor}=="1fc9"' in output
    assert re.search(r"not run +flash", output)
    touch(tmp_path / "nodes/001/009")
    assert finding("udev").state == "ok", "the J-Link is not the probe that would be used"


@needs_installs
def test_the_whole_chain_on_the_model_of_the_rt700(et_hil, tmp_path):
    with rehearsal(tmp_path) as (_, lab):
        status, output = et_hil("doctor", "--board", "rt700", "--lab", lab)
    assert (status, states(output)["inference"]) == (0, "ok"), output
    print(output)
