"""The user's git repository, moved from commit to commit and never by force."""

from __future__ import annotations

import subprocess
from pathlib import Path

from harness._system import find_tool
from harness.errors import BenchFault


class Repository:
    def __init__(self, folder: Path) -> None:
        self._program = find_tool("git", "Install git.")
        self.folder = folder.expanduser().absolute()
        hint = "Name a git checkout with --repo."
        self.git_folder = Path(self._git("rev-parse", "--absolute-git-dir", hint=hint))

    def resolve(self, name: str) -> str:
        if not (commit := self._ask("rev-parse", "-q", "--verify", f"{name}^{{commit}}")):
            raise BenchFault(
                f"{self.folder} has no commit {name!r}.",
                hint="Check --repo, and fetch the commit if the clone is shallow or old.",
            )
        return commit

    def head(self) -> str:
        """The branch, or the commit if there is none."""
        branch = self._ask("symbolic-ref", "-q", "HEAD")
        return branch.removeprefix("refs/heads/") or self.resolve("HEAD")

    def is_on_no_branch(self, commit: str) -> bool:
        """Whether only HEAD and the search's own marks lead to it."""
        kept = ("refs/heads", "refs/tags", "refs/remotes")
        return not self._git("for-each-ref", "--count=1", "--contains", commit, *kept)

    def add_branch(self, name: str, commit: str) -> None:
        self._git("branch", name, commit)

    def describe(self, commit: str) -> str:
        return self._git("log", "-1", "--no-show-signature", "--format=%h %s", commit)

    def parents(self, commit: str) -> list[str]:
        return self._git("rev-parse", f"{commit}^@").split()

    def precedes(self, good: str, bad: str) -> bool:
        return good != bad and self._ask("merge-base", good, bad) == good

    @property
    def is_bisecting(self) -> bool:
        return (self.git_folder / "BISECT_START").exists()

    def require_clean(self) -> None:
        options = ("--porcelain", "--untracked-files=no", "--ignore-submodules=all")
        if changed := self._git("status", *options).splitlines():
            names = ", ".join(line.split(maxsplit=1)[1] for line in changed[:5])
            raise BenchFault(
                f"{self.folder} has uncommitted changes, which were left as they are: {names}.",
                hint="Commit them or `git stash` them, then repeat the command.",
            )

    def check_out(self, name: str) -> None:
        """git refuses to replace a file that it does not track, even an ignored one."""
        hint = "Nothing was overwritten. Move those files aside, then repeat the command."
        self._git("checkout", "-q", "--no-overwrite-ignore", name, "--", hint=hint)

    def start(self, good: str, bad: str) -> None:
        self._git("bisect", "start", "--no-checkout", bad, good, "--")

    def mark(self, word: str, commit: str) -> None:
        # git ends with 2 once only skipped commits are left, which `suspects` shows too.
        self._git("bisect", word, commit, allowed=(0, 2))

    def suspects(self) -> list[str]:
        """Every commit that may be the first bad one, those that halve the rest best first."""
        good = self._git("for-each-ref", "--format=^%(objectname)", "refs/bisect/good-*").split()
        lines = self._git("rev-list", "--bisect-all", "refs/bisect/bad", *good, "--")
        return [line.split()[0] for line in lines.splitlines()]

    def stop(self) -> None:
        if self.is_bisecting:
            self._git("bisect", "reset")

    def _ask(self, *arguments: str) -> str:
        return self._git(*arguments, allowed=(0, 1))

    def _git(self, *arguments: str, hint: str = "", allowed: tuple[int, ...] = (0,)) -> str:
        # In a session of its own, so that Ctrl-C does not stop it halfway through a checkout.
        with subprocess.Popen(
            [self._program, "-C", self.folder, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                output, complaint = process.communicate()
            except KeyboardInterrupt:
                process.communicate()
                raise
        if process.returncode not in allowed:
            raise BenchFault(
                f"`git {arguments[0]}` failed in {self.folder}: {complaint.strip()}", hint=hint
            )
        return output.strip()
