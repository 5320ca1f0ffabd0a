from tests.support.labs import firmware, write_lab
from tests.support.projects import PYTEST, run

_SUITE = "-p", "harness.upstream", "--pyargs", "harness.upstream.opinfo", "--opinfo-samples", "all"


def test_samples_end_as_passed_known_unsupported_left_out_or_failed(tmp_path):
    lab = write_lab(
        tmp_path, faulty={"type": "native", "extra_sources": firmware("relu_without_tail.cpp")}
    )
    entries = "abs", "cumsum", "trace", "rand_like", "nn.functional.relu"
    chosen = " or ".join(f"float-{each}-float32" for each in entries)
    options = "--lab", lab, "--board", "faulty", "-k", chosen, "-v"
    status, output = run(*PYTEST, *_SUITE, *options, cwd=tmp_path)
    assert status == 1, output
    assert "1 failed, 1 passed, 2 skipped" in output and "1 xfailed" in output, output
    assert "First diverging operator: aten::relu.out" in output
    assert "1 failed for a known bug" in output and "left out (random)" in output
