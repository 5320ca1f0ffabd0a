"""Installed outside the checkout, the package does its main job."""

import site
import sys
import venv

import pytest

from tests.support.projects import CHECKOUT, run

TEST = """
import sys, harness
from harness.models import zoo

def test_digits(check_model):
    assert harness.__file__.startswith(sys.prefix)
    check_model(*zoo.case("digits").build())
"""


def succeed(*command, cwd):
    status, output = run(*command, cwd=cwd, PYTHONPATH="")
    assert status == 0, output
    return output


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_main_job(tmp_path, source):
    package = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        succeed(sys.executable, "-m", "build", "--outdir", tmp_path, CHECKOUT, cwd=tmp_path)
        (package,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    succeed(*pip, "install", "--no-deps", package, cwd=tmp_path)
    # The dependencies are borrowed, because torch is too large to install again.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    assert {entry.name.split("-")[0] for entry in packages.iterdir()} == {
        "harness",
        "pytest_executorch_hil",
    }
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    for tool in ("cmake", "ninja"):
        python.with_name(tool).symlink_to(f"{sys.prefix}/bin/{tool}")

    (tmp_path / "project").mkdir()
    (tmp_path / "project/test_it.py").write_text(TEST)
    assert "1 passed" in succeed(python, "-m", "pytest", cwd=tmp_path / "project")
    succeed(python.with_name("et-hil"), "render", "--board", "rt700", "--out", "fw", cwd=tmp_path)
    assert (tmp_path / "fw/rt700.ld").exists()
