"""`et-hil bisect` in 64 commits, six of which do not build.

`kernels` needs EXECUTORCH_M33_PREFIX, and plants real kernels on qemu-m33. In `noise` and `builds`
the counts are made up; git and the search are the real ones.
"""

from __future__ import annotations

import random
import re
import shlex
import sys
from collections import Counter
from pathlib import Path

from benchmarks._running import measure, run
from harness.bisect import find_culprit
from tests.support.commits import MadeUpTester, behaving, make_repository
from tests.support.labs import firmware, write_lab

_COMMITS = 64
_UNBUILDABLE = 6
_TEST = """
import numpy as np

def test_convolution(board):
    board.run("convolution.pte", (np.load("convolution.npy"),))

def test_sigmoid(check_model):
    x = np.linspace(-2, 2, 8, dtype=np.float32)
    check_model("sigmoid.pte", (x,), expected=[(1 / (1 + np.exp(-x)),)])
"""
_BUILD = """
import shutil, subprocess, sys
subprocess.run(["arm-none-eabi-g++", "-fsyntax-only", "-xc++", "planted.h"], check=True)
shutil.copy("planted.h", sys.argv[1])
"""


def _draw(seed: int, culprits: int) -> tuple[set[int], list[int]]:
    """Commits that do not build, and culprits that can be told from their parents."""
    generator = random.Random(seed)
    broken = set(generator.sample(range(1, _COMMITS - 1), _UNBUILDABLE))
    testable = [n for n in range(1, _COMMITS) if not {n - 1, n} & broken]
    return broken, generator.sample(testable, culprits)


def kernels(folder: Path) -> None:
    import numpy as np
    import torch

    from harness.models import catalogue
    from harness.program import compile_model

    model, inputs = catalogue.case("conv2d-nchw").build()
    (folder / "convolution.pte").write_bytes(compile_model(model, inputs, flow="cmsis-nn").pte)
    np.save(folder / "convolution.npy", inputs[0].numpy())
    (folder / "sigmoid.pte").write_bytes(compile_model(torch.nn.Sigmoid(), (torch.ones(8),)).pte)
    (folder / "test_it.py").write_text(_TEST)
    (folder / "build.py").write_text(_BUILD)
    sources = [Path(__file__).with_name("slow_kernel.cpp"), "planted.h", *firmware()]
    lab = write_lab(folder, bench={"type": "qemu-m33", "extra_sources": sources})
    broken, (slower, wrong) = _draw(0, 2)
    # The search must meet at least one.
    broken = broken - {min(broken)} | {_COMMITS // 2}

    def files(n: int) -> dict[str, str]:
        text = f"constexpr unsigned kPercentSlower = {2 * (n >= slower)};\n"
        text += f"constexpr bool kWrongSigmoid = {int(n >= wrong)}{';' * (n not in broken)}\n"
        return {"planted.h": text}

    commits = make_repository(folder / "kernels", _COMMITS, files)
    build = shlex.join([sys.executable, str(folder / "build.py"), str(folder)])
    command = [Path(sys.executable).with_name("et-hil"), "bisect", "--repo", "kernels"]
    command += ["--good", commits[0], "--build", build, "--", "--lab", lab, "--board", "bench"]
    for test, planted in (("convolution", slower), ("sigmoid", wrong)):
        output = run([*command, "-k", test], folder).output
        found = commits.index(re.findall(r"first bad commit is (\w+)", output)[0])
        print(f"  {test}: planted in {planted}, found in {found}")
        print(*(f"    {line}" for line in output.splitlines()), sep="\n")


def _searches(folder: Path, tries: int, step: float, noise: float) -> None:
    right, runs, builds, sound_builds = 0, 0, Counter[int](), Counter[int]()
    for seed in range(tries):
        broken, (first,) = _draw(seed, 1)
        files = [behaving(unbuildable=n in broken, slower=step * (n >= first)) for n in range(64)]
        commits = make_repository(repository := folder / str(seed), _COMMITS, files.__getitem__)
        tester = MadeUpTester(repository, noise, seed)
        right += find_culprit(repository, commits[0], "main", tester).commits == (commits[first],)
        runs += tester.runs
        builds[len(tester.built)] += 1
        sound_builds[sum(n not in broken for n in tester.built)] += 1
    print(f"  right in {right} of {tries}, with {runs / tries:.0f} runs of the tests on average")
    print(f"  searches by builds begun: {dict(sorted(builds.items()))}")
    print(f"  searches by builds that succeeded: {dict(sorted(sound_builds.items()))}")


def noise(folder: Path) -> None:
    _searches(folder, 20, 0.03, 0.005)


def builds(folder: Path) -> None:
    _searches(folder, 100, 0.02, 0.0)


if __name__ == "__main__":
    measure(__doc__, kernels, noise, builds)
