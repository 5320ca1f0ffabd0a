"""A real git repository whose commits say how they behave, and a tester that takes their word."""

import json
import random
import subprocess
from dataclasses import replace

from harness.record import Result
from tests.support.nights import EMULATOR, SILICON, result


def git(folder, *arguments, stdin=None):
    done = subprocess.run(
        ["git", "-C", folder, *arguments], input=stdin, text=True, capture_output=True, check=True
    )
    return done.stdout.strip()


def make_repository(folder, count, files_of):
    """`files_of(n)` gives the ASCII files of commit n. Returns the commits, oldest first."""
    script = ""
    for number in range(count):
        subject = f"Change {number}"
        script += (
            f"commit refs/heads/main\ncommitter T <t@example.invalid> {10**9 + number} +0000\n"
        )
        script += f"data {len(subject)}\n{subject}\ndeleteall\n"
        for name, text in {"number": str(number), **files_of(number)}.items():
            script += f"M 644 inline {name}\ndata {len(text)}\n{text}\n"
    folder.mkdir(exist_ok=True)
    git(folder, "init", "-q", "--initial-branch=main")
    git(folder, "fast-import", "--quiet", stdin=script)
    git(folder, "reset", "-q", "--hard")
    return git(folder, "rev-list", "--reverse", "main").split()


def behaving(**behaviour):
    return {"behaviour.json": json.dumps(behaviour)}


class MadeUpTester:
    """Results as the built commit's behaviour.json describes them, with normal noise."""

    def __init__(self, folder, noise=0.0, seed=0):
        self._folder, self._noise, self._random = folder, noise, random.Random(seed)
        self.built, self.runs = [], 0

    def build(self, logs):
        self._behaviour = json.loads((self._folder / "behaviour.json").read_text())
        self.built.append(int((self._folder / "number").read_text()))
        return not self._behaviour.get("unbuildable")

    def run(self, logs):
        self.runs += 1
        behaviour = self._behaviour
        count = round(1e6 * (1 + behaviour.get("slower", 0)) * self._random.gauss(1, self._noise))
        found = result(count=count, conditions=SILICON if self._noise else EMULATOR)
        if behaviour.get("wrong"):
            found = replace(found, status="failed", matched=False, message="It differs.")
        if behaviour.get("larger"):
            found = replace(found, memory={"planned": 90_000})
        if behaviour.get("dead"):
            found = Result(found.test, "bench fault", message="The board does not boot.")
        return [found, Result("always", "failed")] if behaviour.get("another_fails") else [found]
