"""What would make old against new mislead."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from harness._text import counted
from harness.bench._measurement import Measurement
from harness.image import own_sources
from harness.record import Result

_BUILD = {"toolchain": "the compiler", "runtime_options": "the libraries' optimization"}


def unfairness(old: Sequence[Result], new: Sequence[Measurement], elf: Path | None) -> list[str]:
    """Warnings. `elf` is the image that `new` was measured on."""
    results = [m.result for m in new if m.result]
    return [*_built_differently(old, results), *_idle_sources(elf, new), *_lacks(old)]


def _lacks(old: Sequence[Result]) -> Iterator[str]:
    if failed := [each for each in old if each.status == "failed"]:
        yield (
            f"The old side has {counted(len(failed), 'failure')}, and no counts of those to "
            f"compare with. The first is {failed[0].name.partition('::')[2]}."
        )
    if any(result.is_partial for result in old):
        yield (
            "The old side's points have only their operators' counts, so whole calls, memory and "
            "errors were not compared. Measure that side again."
        )


def _built_differently(old: Sequence[Result], new: Sequence[Result]) -> Iterator[str]:
    before, after = (
        next((each.origin.versions for each in side if each.conditions), None)
        for side in (old, new)
    )
    if before is None or after is None:
        return
    found = [
        f"{title} was {before[name]} and is {after[name]}"
        for name, title in _BUILD.items()
        if name in before and name in after and before[name] != after[name]
    ]
    if before.get("own_options") != after.get("own_options"):
        sides = (("old", before), ("new", after))
        found += [f"on the {n} side {x['own_options']}" for n, x in sides if "own_options" in x]
    for difference in found:
        yield f"The two sides were built differently, which may itself move counts: {difference}."


def _idle_sources(elf: Path | None, measurements: Sequence[Measurement]) -> Iterator[str]:
    """The image's `extra_sources` that had no part in these counts, as far as the board tells."""
    sources = own_sources(elf) if elf else []
    ops = [op for m in measurements for op in m.operators]
    if lines := [line for op in ops for line in op.functions]:
        files = {PurePath(line.source.rpartition(":")[0]).name for line in lines}
        functions = {line.function for line in lines}
        idle = [
            each
            for each in sources
            if each.name not in files and not any(map(each.defines, functions))
        ]
    else:
        names = {op.name for op in ops}
        # Without samples, only ExecuTorch's kernels are known to have run or not.
        live = [
            each
            for each in sources
            if each.registers or (each.operators & names if each.operators else each.library)
        ]
        idle = [each for each in sources if each not in live and (each.operators or not live)]
    for source in idle if ops else ():
        yield (
            f"{source.name} replaced nothing that ran, so these counts say nothing of it. "
            + (
                f"These subjects do not reach its part of {source.library}."
                if source.library
                else "It defines no function of the install's libraries."
            )
        )
