"""The manual's pages, and the code in them.

A page's `python` blocks are one test file, which needs no board. Those that do name it, as in
`python qemu-m33`, and are a file of their own. A block that starts with a file's name in a comment
is that file. A page's `sh` blocks run in order beside those files, and name a board in the same
way. A command must end with 0, or with 1 if its comment is `# fails`.
"""

import os
import re
import sys
from pathlib import Path

from tests.support.projects import CHECKOUT, run

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)
_FILE_NAME = re.compile(r"(?:#|//) ([\w/]+\.(?:py|toml|cpp|cmake|txt))\n")


def examples(board):
    """The code for that board, by the name of its page."""
    kind = "python" if board == "native" else f"python {board}"
    found = {}
    for page in PAGES:
        for language, text in BLOCK.findall(page.read_text()):
            if language == kind and not _FILE_NAME.match(text):
                found[page.stem] = found.get(page.stem, "") + text
    return found


def pages_with_commands(board):
    kind = "sh" if board == "native" else f"sh {board}"
    return [page.name for page in PAGES[1:] if kind in dict(BLOCK.findall(page.read_text()))]


def follow(page, folder, board="native", attach=()):
    """Saves the page's files and runs its commands. Yields each with its status and output."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    for language, text in BLOCK.findall((CHECKOUT / "docs" / page).read_text()):
        if name := _FILE_NAME.match(text):
            (folder / name[1]).parent.mkdir(exist_ok=True)
            (folder / name[1]).write_text(text)
        if language not in ("sh", f"sh {board}"):
            continue
        variables = ""
        for command in text.replace("\\\n", "").splitlines():
            if re.match(r"(export )?\w+=(\S+|\$\(.*\)\S*)$", command):
                variables += f"{command}\n"
            else:
                shell = "bash", "-c", variables + command
                yield command, *run(*attach, *shell, cwd=folder, PATH=path)


def table(header, rows):
    """The first cell of each row is code."""

    def line(*cells):
        return "| " + " | ".join(" ".join(c.split()).replace("|", "\\|") for c in cells) + " |"

    body = (line(f"`{first}`", *rest) for first, *rest in rows)
    return "\n".join([line(*header), "|---" * len(header) + "|", *body, ""])
