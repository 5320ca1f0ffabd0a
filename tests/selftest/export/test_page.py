import os
import re
import sys
from pathlib import Path

from tests.support.labs import needs_m33_runtime
from tests.support.projects import CHECKOUT, run


@needs_m33_runtime
def test_the_manuals_way_from_pytorch_to_firmware_ends_in_a_pass(tmp_path):
    page = (CHECKOUT / "docs/shipping.md").read_text()
    test, commands = (re.search(rf"(?s)```{kind}\n(.*?)```", page)[1] for kind in ("python", "sh"))
    (tmp_path / "test_denoiser.py").write_text(test)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    status, output = run("bash", "-ec", commands, cwd=tmp_path, PATH=path)
    assert status == 0, output
    assert "checked less" not in output and "samples since a reset" in output
    assert "Vector 31: right" in output and "\nPASSED\n" in output
