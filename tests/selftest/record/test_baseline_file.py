import codecs
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from harness import BenchFault
from harness.record import Baseline, read_baseline, write_baseline
from tests.support.nights import result

VERSION_1 = Path(__file__).with_name("baseline_version_1.toml")
TEXT = VERSION_1.read_text()
NAME = "test_a.py::test_net"


def test_a_file_of_version_1_gates_and_is_written_back_with_the_same_figures(tmp_path):
    baseline = read_baseline(VERSION_1)
    assert baseline.compare(result(conv=840_000)).outcome == "unchanged"
    assert baseline.compare(result(conv=860_000)).outcome == "regressed"
    write_baseline(
        tmp_path / "b.toml", replace(baseline, tests=dict(reversed(baseline.tests.items())))
    )
    assert (tmp_path / "b.toml").read_text().splitlines()[2:] == [
        "version = 4",
        *TEXT.splitlines()[3:],
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_update_loses_nothing_that_the_user_wrote(tmp_path, encoding):
    path, header = tmp_path / "b.toml", f'[tests."{NAME}"]'
    edited = (
        TEXT.replace("version = 1", "# 1: don't edit [this] by \"hand\nversion = 1")
        .replace(header, f"# 2\n[ tests.'{NAME}' ]  # 3 é\nkernels = {{add = 7}} # 4")
        .replace("count = 1_000_000", "  # 5\ncount = 1_000_000 # 6", 1)
        .replace("delegated = [", "delegated = [ # 7", 1)
        .replace(
            "[end]",
            '[tests."gone # too"]\nsource = 1\ncount = 1 # 8\nthresholds.memory = 9\n[end]\n# 10',
        )
    )
    path.write_bytes(edited.replace("\n", "\r\n").encode(encoding))
    path.chmod(0o600)
    old = read_baseline(path)
    new = replace(old, tests={NAME: replace(old.tests[NAME], count=5)})
    write_baseline(path, new)
    text = path.read_text()
    assert read_baseline(path) == new and path.stat().st_mode & 0o777 == 0o600
    assert f"# 2\n# 4\n{header}  # 3 é\n" in text and "# 5\ncount = 5  # 6\n" in text
    for kept in ("# 1: don't", "# 7\ndelegated", "# 8", "# thresholds.memory = 9", "# 10"):
        assert text.count(kept) == 1
    assert "not your comments" not in text
    write_baseline(path, new)
    assert path.read_text() == text


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.rstrip().encode(),
        TEXT.replace("latency = 0.05", 'Latency = "5%"').encode(),
        TEXT.replace("count = 1_000_000", 'count = "1000000"').encode(),
    ],
    ids=["CRLF", "BOM", "UTF-16", "no last newline", "percent", "quoted"],
)
def test_it_reads_the_same_however_it_was_saved(tmp_path, content):
    assert content != TEXT.encode()
    (tmp_path / "b.toml").write_bytes(content)
    assert read_baseline(tmp_path / "b.toml") == read_baseline(VERSION_1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "version is missing"),
        ('{"tests": {}}', "not valid TOML"),
        ('version = 1\n[boards.one]\ntype = "rt700"\n', "boards is no known key"),
        ("SQLite format 3\x00\xff\xfe", "save it as UTF-8"),
        (TEXT.replace("version = 1", "version = 5"), "version 5, and this release"),
        (TEXT[: TEXT.rindex("[tests.")], "cut short"),
        (TEXT + "thresholds.latency = 1\n", "no effect"),
        (TEXT.replace("[sources.1]", "<<<<<<< HEAD\n[sources.1]"), "merge conflict at line"),
        (TEXT.replace("latency = 0.05", "latnecy = 0.05"), "Did you mean latency"),
        (TEXT.replace("latency = 0.05", "latency = nan"), "not a fraction"),
        (TEXT.replace("latency = 0.05", "latency = -1"), "not a fraction"),
        (TEXT.replace("count = 1_000_000", "count = true"), f"{NAME}.count is True"),
        (TEXT.replace("count = 1_000_000", ""), "count is missing"),
        (TEXT.replace("source = 1", "source = 3"), "source has the unknown value '3'"),
    ],
    ids=lambda value: value if len(value) < 40 and value.isprintable() else "",
)
def test_a_damaged_or_foreign_file_is_named_and_not_overwritten(tmp_path, content, cause):
    path = tmp_path / "b.toml"
    path.write_bytes(content.encode("latin-1"))
    for use in (read_baseline, lambda path: write_baseline(path, Baseline())):
        with pytest.raises(BenchFault, match=cause) as caught:
            use(path)
        assert str(path) in str(caught.value)
    assert path.read_bytes() == content.encode("latin-1")


def test_labels_and_metrics_come_back(tmp_path):
    entry = replace(
        read_baseline(VERSION_1).tests[NAME], label=" a ", metrics={"float_snr_db": -2.5}
    )
    write_baseline(tmp_path / "b.toml", baseline := Baseline({NAME: entry, NAME.upper(): entry}))
    assert read_baseline(tmp_path / "b.toml") == baseline


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(text=st.text())
@example(text="no-break\xa0space")
def test_any_name_comes_back_as_it_went_in(tmp_path_factory, text):
    reference = replace(read_baseline(VERSION_1).tests[NAME], operators={text: 1}, fallback=(text,))
    path, baseline = tmp_path_factory.mktemp("any") / "b.toml", Baseline({text: reference})
    write_baseline(path, baseline)
    assert read_baseline(path) == baseline
