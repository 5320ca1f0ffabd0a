"""`git bisect`, steered by the tests' results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness._text import counted, log
from harness.bisect._repository import Repository
from harness.bisect._symptom import (
    RUNS_FOR_A_FAILURE,
    Runs,
    Side,
    Symptom,
    find_failure,
    find_regression,
    runs_needed,
)
from harness.bisect._tester import CommitTester, Progress, kept_progress
from harness.errors import BenchFault
from harness.record import SOUND_STATUSES

_ATTEMPTS = 3
# After so many commits in a row with bench faults, it is the bench and not the commits.
_MOST_FAULTY_COMMITS = 3


@dataclass(frozen=True)
class FirstBadCommit:
    commits: tuple[str, ...]
    """The first bad commit; several if some could not be tested; none if none can be named."""
    text: str
    builds: int


def find_culprit(
    folder: Path, good: str, bad: str, tester: CommitTester, *, request: Sequence[str] = ()
) -> FirstBadCommit:
    """Leaves the repository as it found it. Called again with the same `request`, it goes on."""
    repository = Repository(folder)
    work = repository.git_folder / "et-hil-bisect"
    with kept_progress(work, [good, bad, *request]) as progress:
        search = _Search(repository, tester, progress, work)
        if repository.is_bisecting and not progress.head:
            raise BenchFault(
                f"A `git bisect` of your own is under way in {folder}.",
                hint="End it with `git bisect reset`.",
            )
        repository.require_clean()
        # After a kill, names such as HEAD must mean what they meant.
        search.put_back()
        ends = repository.resolve(good), repository.resolve(bad)
        if not repository.precedes(*ends):
            raise BenchFault(
                f"The good commit {good} is not an ancestor of the bad one, {bad}.",
                hint=f"Swap them, or give `git merge-base {good} {bad}` as the good one.",
            )
        progress.head = repository.head()
        progress.save(work)
        try:
            found = search.between(*ends)
        finally:
            search.put_back()
        return replace(found, text="\n".join([found.text, *search.notes]))


class _CannotBeTested(Exception):
    def __init__(self, reason: str, *, bench_fault: bool = False) -> None:
        super().__init__(reason)
        self.bench_fault = bench_fault


class _Unsteady(Exception):
    """The test both passed and failed at one commit, which would mislead the search."""

    def __init__(self, commit: str) -> None:
        super().__init__(commit)
        self.commit = commit


class _Search:
    def __init__(
        self, repository: Repository, tester: CommitTester, progress: Progress, work: Path
    ) -> None:
        self._repository = repository
        self._tester = tester
        self._progress = progress
        self._work = work
        self._built = ""
        self.notes: list[str] = []

    def put_back(self) -> None:
        if head := self._progress.head:
            self._keep_new_commits(head)
            self._repository.stop()
            # A branch means that the user has moved on since a search was killed.
            if self._repository.head() == self._repository.resolve("HEAD"):
                self._repository.check_out(head)
            self._progress.head = ""
            self._progress.save(self._work)

    def _keep_new_commits(self, home: str) -> None:
        """Keeps commits that the user made while the search had the checkout on no branch."""
        repository = self._repository
        here = repository.resolve("HEAD")
        if here not in (home, *self._progress.visited) and repository.is_on_no_branch(here):
            branch = f"et-hil-kept-{here[:10]}"
            repository.add_branch(branch, here)
            note = (
                f"Your commit {repository.describe(here)} was on no branch. It is now on {branch}."
            )
            log.info("bisect: %s", note)
            self.notes.append(note)

    def between(self, good: str, bad: str) -> FirstBadCommit:
        bad_runs = self._end("bad", bad, 1)
        if not any(each.status == "failed" for each in bad_runs[0]):
            # Its counts will be needed, and it is built now.
            self._end("bad", bad, runs_needed(bad_runs[0]))
        elif self._built == bad:
            bad_runs = self._end("bad", bad, RUNS_FOR_A_FAILURE)
        good_runs = self._end("good", good, 1)
        if (symptom := find_failure(good_runs, bad_runs)) is None:
            needed = runs_needed(good_runs[0])
            symptom = find_regression(
                self._end("good", good, needed), self._end("bad", bad, needed)
            )
        elif self._built == good:
            self._end("good", good, RUNS_FOR_A_FAILURE)
        if symptom is None:
            passed = sum(each.status in SOUND_STATUSES for each in good_runs[0])
            text = f"Of {counted(passed, 'result')} sound at the good commit, none is worse at the "
            text += "bad one. Check that the build command builds what the tests use.\nLogs: "
            return FirstBadCommit((), f"{text}{self._work / 'logs'}", self._progress.builds)
        log.info("bisect: %s", symptom.text)
        try:
            for commit in (good, bad):
                if symptom.side(self._progress.runs_of(commit)) == "unsteady":
                    raise _Unsteady(commit)
            suspects = self._narrow(good, bad, symptom)
        except _Unsteady as error:
            text = (
                f"{symptom.text}, but not every time: at {self._repository.describe(error.commit)} "
                "it both passed and failed, so no commit can be named. Make the test steady "
                f"first.\nLogs: {self._logs(error.commit)}"
            )
            return FirstBadCommit((), text, self._progress.builds)
        return FirstBadCommit(
            tuple(suspects), self._conclusion(suspects, symptom), self._progress.builds
        )

    def _narrow(self, good: str, bad: str, symptom: Symptom) -> list[str]:
        repository = self._repository
        repository.start(good, bad)
        known = {bad}
        skips = faults = 0
        while untried := [each for each in repository.suspects() if each not in known]:
            # Commits that do not build come in runs, so each miss leads further from the middle.
            commit = untried[min(4**skips // 2, len(untried) - 1)]
            try:
                side, why, faults = self._side(commit, symptom), "", 0
            except _CannotBeTested as error:
                side, why, faults = "skip", f" ({error})", faults + error.bench_fault
                if faults == _MOST_FAULTY_COMMITS:
                    raise self._stuck(f"{faults} commits in a row", error, commit) from None
            log.info("bisect: %s: %s%s", side, repository.describe(commit), why)
            skips = skips + 1 if side == "skip" else 0
            known.add(commit)
            repository.mark(side, commit)
        return repository.suspects()

    def _side(self, commit: str, symptom: Symptom) -> Side:
        runs = self._runs(commit, 1)
        while (side := symptom.side(runs)) is None:
            runs = self._runs(commit, len(runs) + 1)
        if side == "unsteady":
            raise _Unsteady(commit)
        return side

    def _end(self, word: str, commit: str, least: int) -> Runs:
        try:
            runs = self._runs(commit, least)
            if not runs[0]:
                raise _CannotBeTested("pytest ran no board test")
            return runs
        except _CannotBeTested as error:
            # The user will mend the cause, so this is not remembered.
            self._progress.runs.pop(commit, None)
            self._progress.unbuildable = [c for c in self._progress.unbuildable if c != commit]
            raise self._stuck(f"The {word} commit", error, commit) from None

    def _stuck(self, subject: str, error: _CannotBeTested, commit: str) -> BenchFault:
        return BenchFault(
            f"{subject} cannot be tested: {error}.",
            hint="Mend the cause, then repeat the command: it goes on from here.",
            logs=self._logs(commit),
        )

    def _runs(self, commit: str, least: int) -> Runs:
        progress = self._progress
        faults = 0
        while len(progress.runs.get(commit, ())) < least:
            self._build(commit)
            results = self._tester.run(self._logs(commit))
            messages = [each.message for each in results if each.status == "bench fault"]
            messages += ["a count is invalid" for each in results if each.count_is_invalid]
            if not messages:
                progress.add(commit, results)
                progress.save(self._work)
                continue
            reason, faults = messages[0].partition("\n")[0].rstrip(".:"), faults + 1
            # No retry helps firmware that does not compile.
            if any(
                r.status == "bench fault" and r.cause and r.cause.stage == "build" for r in results
            ):
                raise _CannotBeTested(reason)
            if faults == _ATTEMPTS:
                raise _CannotBeTested(reason, bench_fault=True)
            log.info("bisect: trying again after a bench fault: %s", reason)
        return progress.runs_of(commit)

    def _build(self, commit: str) -> None:
        progress = self._progress
        if self._built != commit and commit not in progress.unbuildable:
            log.info("bisect: building %s", self._repository.describe(commit))
            self._built = ""
            self._keep_new_commits(progress.head)
            progress.visited.append(commit)
            progress.save(self._work)
            self._repository.check_out(commit)
            progress.builds += 1
            if self._tester.build(self._logs(commit)):
                self._built = commit
            else:
                progress.unbuildable.append(commit)
                progress.save(self._work)
        if self._built != commit:
            raise _CannotBeTested("it does not build")

    def _logs(self, commit: str) -> Path:
        folder = self._work / "logs" / commit[:12]
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _conclusion(self, suspects: Sequence[str], symptom: Symptom) -> str:
        repository = self._repository
        if len(suspects) > 1:
            listed = "".join(f"\n  {repository.describe(commit)}" for commit in suspects)
            return (
                f"{symptom.text}. Only one of these could be tested, and any of them may be the "
                f"first bad commit:{listed}"
            )
        (commit,) = suspects
        parent = repository.parents(commit)[0]
        evidence = symptom.evidence(self._progress.runs_of(parent), self._progress.runs_of(commit))
        found = f"The first bad commit is {commit}:\n  {repository.describe(commit)}"
        return f"{symptom.text}. {found}\n{evidence}"
