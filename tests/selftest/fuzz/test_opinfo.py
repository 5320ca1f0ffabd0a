from tests.support.projects import PYTEST, run

_SUITE = "-p", "harness.upstream", "--pyargs", "harness.upstream.opinfo", "--opinfo-samples", "all"
_CONFTEST = """
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from harness.flows import Flow, register_flow

class SineForCosine(ExportPass):
    def call_operator(self, op, *rest):
        is_cosine = op == ops.edge.aten.cos.default
        return super().call_operator(ops.edge.aten.sin.default if is_cosine else op, *rest)

register_flow(Flow("mine", base="float", passes=[SineForCosine]))
"""


def test_samples_end_as_passed_known_unsupported_left_out_or_failed(tmp_path):
    (tmp_path / "conftest.py").write_text(_CONFTEST)
    chosen = " or ".join(f"mine-{each}-float32" for each in ["abs", "cumsum", "rand_like", "cos"])
    status, output = run(*PYTEST, *_SUITE, "--flow", "mine", "-k", chosen, cwd=tmp_path)
    assert status == 1 and "1 failed, 1 passed, 1 skipped" in output, output
    assert "First wrong pass: SineForCosine" in output and "1 xfailed" in output
    for counted in ("1 failed for a known bug", "left out (random)", "1 unsupported"):
        assert counted in output
