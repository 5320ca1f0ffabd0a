"""Twenty unchanged nights on qemu-m33, then one with a kernel 2% slower and another one wrong.

Needs EXECUTORCH_M33_PREFIX. With --picture, it also photographs the last night's report.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks._running import pytest, run
from tests.support.labs import firmware, write_lab

_TESTS = """
import pytest
from harness.models import catalogue, zoo

CASES = [zoo.case("cifarnet"), zoo.case("digits")]
CASES += map(catalogue.case, ["conv2d-nchw", "linear-odd", "max_pool2d-nchw", "sigmoid-odd"])

@pytest.mark.flows("float", "cmsis-nn")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_model(check_model, flow, case):
    check_model(*case.build(), flow=flow, name=case.name)
"""


def plant(folder: Path, percent_slower: int, wrong_sigmoid: bool) -> None:
    (folder / "planted.h").write_text(
        f"constexpr unsigned kPercentSlower = {percent_slower};\n"
        f"constexpr bool kWrongSigmoid = {int(wrong_sigmoid)};\n"
    )


def photograph(report: Path, picture: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1200, "height": 1150})
        page.goto(report.as_uri(), wait_until="networkidle")
        page.screenshot(path=picture)
        browser.close()


def main(folder: Path, picture: Path | None) -> None:
    (folder / "test_models.py").write_text(_TESTS)
    sources = [Path(__file__).with_suffix(".cpp"), "planted.h", *firmware()]
    lab = write_lab(folder, bench={"type": "qemu-m33", "extra_sources": sources})
    night = partial(pytest, folder, "--lab", lab, "--board", "bench", "--hil-profile", "--tb=line")
    et_hil = [Path(sys.executable).with_name("et-hil")]
    plant(folder, 0, wrong_sigmoid=False)
    night()
    run([*et_hil, "baseline", "--out", "baseline.toml"], folder)
    for _ in range(20):
        night("--baseline", "baseline.toml")
    print("20 unchanged runs passed the gate.")
    plant(folder, 2, wrong_sigmoid=True)
    print(night("--baseline", "baseline.toml", status=1).output)
    if picture:
        run([*et_hil, "report", "--out", "report.html"], folder)
        photograph(folder / "report.html", picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, metavar="FILE.png")
    with tempfile.TemporaryDirectory(prefix="et-hil-benchmark-") as scratch:
        main(Path(scratch), parser.parse_args().picture)
