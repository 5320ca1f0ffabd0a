"""The manual against the code."""

import re
import sys

import pytest

from tests.support import interface, library_reference, reference
from tests.support.labs import needs_m33_runtime
from tests.support.manual import BLOCK, PAGES, examples, follow, pages_with_commands
from tests.support.projects import PYTEST, run
from tests.support.rt700.installs import needs_installs

BOARDS = [
    pytest.param("native", []),
    pytest.param("qemu-m33", [], marks=needs_m33_runtime),
    pytest.param("rt700", [sys.executable, "-m", "tests.support.rt700"], marks=needs_installs),
]


@pytest.mark.parametrize(("board", "attach"), BOARDS, ids=[each.values[0] for each in BOARDS])
def test_every_python_example_passes(tmp_path, board, attach):
    pages = examples(board)
    for page, code in pages.items():
        (tmp_path / f"test_{page}.py").write_text(code)
    status, output = run(*attach, *PYTEST, "--board", board, "-rp", cwd=tmp_path)
    assert status == 0, output
    for page, code in pages.items():
        for test in re.findall(r"^def (test_\w+)", code, re.MULTILINE):
            assert f"PASSED test_{page}.py::{test}" in output, output


def test_no_python_example_is_for_a_board_that_runs_none():
    kinds = {kind for page in PAGES for kind, _ in BLOCK.findall(page.read_text())}
    known = {"python", *(f"python {each.values[0]}" for each in BOARDS[1:])}
    assert {kind for kind in kinds if kind.startswith("py")} == known


@pytest.mark.parametrize(
    ("page", "board", "attach"),
    [
        pytest.param(page, *each.values, marks=each.marks, id=f"{page}-{each.values[0]}")
        for each in BOARDS
        for page in pages_with_commands(each.values[0])
        # The two tests below look closer at these.
        if page not in ("tutorial.md", "shipping.md")
    ],
)
def test_a_pages_commands_end_as_it_says(tmp_path, page, board, attach):
    for command, status, output in follow(page, tmp_path, board, attach):
        assert status == command.endswith("# fails"), f"{command}\n{output}"


def test_the_tutorials_commands_do_what_it_says(tmp_path):
    failures = []
    for command, status, output in follow("tutorial.md", tmp_path):
        assert status == command.endswith("# fails"), f"{command}\n{output}"
        failures += [output] * status
    assert len(failures) == 2 and all("memory" in output for output in failures)


@needs_m33_runtime
def test_the_way_from_pytorch_to_firmware_ends_in_a_pass(tmp_path):
    outputs = ""
    for command, status, output in follow("shipping.md", tmp_path, "qemu-m33"):
        assert status == 0, f"{command}\n{output}"
        outputs += output
    assert "checked less" not in outputs and "samples since a reset" in outputs
    assert "Vector 31: right" in outputs and "\nPASSED\n" in outputs
    assert re.search(r"The digit is \d, and the first gain is \d+%", outputs)


def test_every_flag_of_a_command_is_one_that_it_takes():
    takes = {
        name: {flag for action in actions for flag in action.option_strings}
        for name, (_, actions) in interface.commands().items()
    }
    unknown = [
        f"{page.name}: et-hil {name} {flag}"
        for page in PAGES
        for name, rest in re.findall(r"\bet-hil ([a-z]+)([^`\n]*)", page.read_text())
        for flag in re.findall(r"--[\w-]+", rest.partition(" -- ")[0])
        if flag not in takes[name]
    ]
    assert not unknown


def test_the_reference_describes_every_name_that_a_page_sends_users_to():
    exported = {package.__name__: names for package, names in interface.packages().items()}
    missing = []
    for page in set(PAGES) - {reference.PAGE}:
        text = re.sub(r"from (harness[.\w]*) import ", r"\1.", page.read_text())
        for package, name in re.findall(r"\b(harness(?:\.[a-z]+)?)\.(\w+)", text):
            described = library_reference.DESCRIBED.get(package, "").split()
            if name in exported.get(package, ()) and name not in described:
                missing.append(f"{page.name}: {package}.{name}")
    assert not missing, "Add them to DESCRIBED in tests/support/library_reference.py"


def test_the_reference_is_that_of_the_code():
    assert reference.PAGE.read_text() == reference.page(), "Run python -m tests.support.reference"


def test_every_link_leads_to_a_heading_that_exists():
    broken = []
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text())):
            name, _, anchor = target.partition("#")
            file = page.parent / name if name else page
            if not file.exists() or (anchor and anchor not in anchors_of(file)):
                broken.append(f"{page.name}: {target}")
    assert not broken


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert linked == {page.name for page in PAGES[1:]}
