"""The manual against the code."""

import os
import re
import sys
from pathlib import Path

from tests.support import reference
from tests.support.projects import run

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)


def test_the_tutorials_commands_do_what_it_says(tmp_path):
    path, outputs = f"{Path(sys.executable).parent}:{os.environ['PATH']}", []
    for language, text in BLOCK.findall((CHECKOUT / "docs/tutorial.md").read_text()):
        if language == "python":
            (tmp_path / text.split()[1]).write_text(text)
            continue
        for command in text.splitlines():
            status, output = run("bash", "-c", command, cwd=tmp_path, PATH=path)
            assert status == command.endswith("# fails"), f"{command}\n{output}"
            outputs += [output] * status
    assert len(outputs) == 2 and all("memory" in output for output in outputs)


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
