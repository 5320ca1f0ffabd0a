"""Flows in a project that is not this checkout."""

import re
import sys

from tests.support.projects import PYTEST, run

CONFTEST = """
from harness.flows import Flow, register_flow
register_flow(Flow("ours", base="int8", options={"quantized_io": True}))
"""
PACKAGE = 'from harness.flows import Flow\nFLOW = Flow("theirs", base="float")\n'
TESTS = """
import pytest, torch

@pytest.mark.flows("int8", "float")
def test_linear(check_model, flow):
    check_model(torch.nn.Linear(4, 4), (torch.randn(2, 4),))
"""


def test_a_conftest_and_a_package_name_flows_for_the_command_line(tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/conftest.py").write_text(CONFTEST)
    (tmp_path / "tests/test_it.py").write_text(TESTS)
    (tmp_path / "theirs.py").write_text(PACKAGE)
    (installed := tmp_path / "theirs-1.0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: theirs\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text("[executorch_hil.flows]\ntheirs = theirs:FLOW\n")

    status, output = run(*PYTEST, "--flow", "ours,theirs", cwd=tmp_path)
    assert status == 0, output
    assert re.search(r"\[ours\] +Linear +ours +passed", output) and "[theirs]" in output

    status, output = run(*PYTEST, "--flow", "our", cwd=tmp_path)
    assert status != 0 and "Did you mean ours?" in output

    program = "import sys, harness.cli; sys.exit(harness.cli.main())"
    command = [sys.executable, "-c", program, "bench", "relu", "--flow", "ours,theirs"]
    status, output = run(*command, cwd=tmp_path)
    assert status == 0 and "ours" in output and "theirs" in output, output
