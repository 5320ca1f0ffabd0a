"""A build folder that is kept, so that a new kernel or program costs one compile and a link."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from harness._system import cache_folder, exclusive, find_tool, run_to_end, try_lock
from harness.errors import BenchFault, Cause
from harness.image._project import write_files
from harness.lab import SETTINGS, Bench

_KEPT = 12
_SECONDS = 1200
_MOST_ATTEMPTS = 3
_REINSTALL = "Reinstall pytest-executorch-hil, which depends on it."


class BuildFailed(BenchFault):
    cause = Cause("bench fault", "bench", "build")

    def __init__(self, bench: Bench, output: str, log: Path) -> None:
        pattern = r"error|undefined reference|overflowed|will not fit|cannot find|multiple def"
        lines = [line[:400] for line in output.splitlines() if not line.startswith(("[", ": &&"))]
        first = next(
            (i for i, line in enumerate(lines) if re.search(rf"(?<!-W)({pattern})", line, re.I)),
            max(0, len(lines) - 12),
        )
        self.output, self.log = output, log
        self.overflowed = "overflowed" in output
        self.lacks_symbol = "undefined reference" in output
        hint = f"Run `et-hil doctor --board {bench.type.name}` to check the tools and settings."
        first_names_own_code = any(
            f"extra/{each.name}" in line
            for each in bench.extra_sources
            for line in lines[first : first + 1]
        )
        if self.overflowed:
            hint = (
                "It does not fit the board's memory. If the region is RAM, lower pools in the lab "
                f"file: the board's own sizes add up to {sum(bench.type.pools.values()):,} bytes."
            )
        elif first_names_own_code:
            hint = (
                "Check that file, and include_dirs, definitions, compile_options and libraries in "
                "the lab file."
            )
        excerpt = "\n".join(lines[first : first + 12])
        super().__init__(
            f"The firmware for {bench.type.name} did not build:\n{excerpt}", hint=hint, logs=log
        )


class Workspace:
    def __init__(self, bench: Bench, folder: Path) -> None:
        self._bench = bench
        self._folder = folder
        self._project = folder / "project"
        self._ninja = find_tool("ninja", _REINSTALL)
        self._record = folder / "inputs.json"
        self.output = folder / "build"
        self.inputs: dict[str, list[int]] = {}
        """The stamp of each file outside the project that the last build read, and the compiler's.
        """

    def build(self, files: Mapping[str, bytes]) -> None:
        for _ in range(_MOST_ATTEMPTS):
            started = self._build_once(files)
            # A file that was saved during the build may or may not have got into it.
            changed = [path for path, known in self.inputs.items() if known[:1] > started[:1]]
            if not changed:
                return
            self._record.unlink()
        raise BenchFault(
            f"{changed[0]} keeps changing while the firmware is built.",
            hint="Wait until whatever writes it has finished, and check that machine's clock.",
        )

    def _build_once(self, files: Mapping[str, bytes]) -> list[int]:
        """Builds the project, and returns the stamp of a file that was written as it began."""
        self._discard_stale_output()
        reused = self.output.exists()
        # The record stays empty until the build ends, so a killed build's folder is not reused.
        self._record.write_text("")
        started = stamp(str(self._record))
        for path in list(self._project.rglob("*")):
            if path.is_file() and path.relative_to(self._project).as_posix() not in files:
                path.unlink()
        write_files(self._project, files)
        if not reused:
            self._configure()
        try:
            self._run([self._ninja, "-C", str(self.output)])
        except BuildFailed as error:
            if reused and not error.overflowed:
                # The folder itself may be damaged; only a clean build's failure counts.
                return self._build_once(files)
            self._note_inputs()
            raise
        self._note_inputs()
        return started

    def _discard_stale_output(self) -> None:
        """Removes output whose inputs have changed.

        Ninja alone would miss a file that was replaced by an older one.
        """
        try:
            known = json.loads(self._record.read_bytes())
            changed = {Path(path).suffix for path in known if stamp(path) != known[path]}
        except (OSError, ValueError):
            changed = {"all"}
        if not changed <= {".a", ".so", ".o"}:
            shutil.rmtree(self.output, ignore_errors=True)
        elif changed:
            (self.output / self._bench.type.elf).unlink(missing_ok=True)

    def _note_inputs(self) -> None:
        self.inputs = {path: stamp(path) for path in (self.compiler()[0], *self._outside_inputs())}
        self._record.write_text(json.dumps(self.inputs))

    def _outside_inputs(self) -> list[str]:
        tool = [self._ninja, "-C", str(self.output), "-t"]
        headers = self._run([*tool, "deps"]).splitlines()
        scripts = self._run([*tool, "query", "build.ninja"]).splitlines()
        inputs = self._run([*tool, "inputs", "--no-shell-escape", "all"]).splitlines()
        paths = {line.strip().removeprefix("| ") for line in (*headers, *scripts, *inputs)}
        ours = str(self._folder)
        paths.update(map(str, self._bench.libraries))
        return sorted(path for path in paths if path.startswith("/") and not path.startswith(ours))

    def object_of(self, source: str) -> Path:
        """Returns the object file that a source of the project was compiled to."""
        query = [self._ninja, "-C", str(self.output), "-t", "query", str(self._project / source)]
        outputs = self._run(query).partition("outputs:")[2].strip().splitlines()
        return self.output / outputs[0]

    def compiler(self) -> tuple[str, str]:
        """Returns the C++ compiler's path and version."""
        text = next(self.output.glob("CMakeFiles/*/CMakeCXXCompiler.cmake")).read_text()
        found = dict(re.findall(r'set\(CMAKE_CXX_COMPILER(\w*) "([^"]*)"\)', text))
        return found[""], f"{found['_ID']} {found['_VERSION']}"

    def _configure(self) -> None:
        if self._bench.type.cpu == "host" and not os.environ.get("CXX"):
            find_tool("c++", "Install a C++ compiler. On Debian: apt install g++.")
        self._run(
            [
                find_tool("cmake", _REINSTALL),
                *("-G", "Ninja", "-S", str(self._project), "-B", str(self.output)),
                f"-DCMAKE_MAKE_PROGRAM={self._ninja}",
                *(f"-D{name}={value}" for name, value in self._variables().items()),
                *(
                    argument.replace("{project}", str(self._project))
                    for argument in self._bench.type.cmake_arguments
                ),
            ]
        )

    def _variables(self) -> dict[str, str]:
        settings = self._bench.used_settings()
        return {SETTINGS[name].variable: str(path) for name, path in settings.items()}

    def _run(self, command: list[str]) -> str:
        # Flags meant for this computer's builds must not reach, or quietly change, the firmware.
        hidden = {"CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CMAKE_BUILD_TYPE"}
        hidden |= {setting.variable for setting in SETTINGS.values()}
        environment = {name: value for name, value in os.environ.items() if name not in hidden}
        # The MCUXpresso SDK's build calls `ninja` and `python` by name.
        tools = (Path(sys.executable).parent, Path(self._ninja).parent, os.environ.get("PATH", ""))
        environment["PATH"] = os.pathsep.join(map(str, tools))
        status, output = run_to_end(command, _SECONDS, env=environment | self._variables())
        if status != 0:
            log = self._folder / "build.log"
            log.write_text(output)
            raise BuildFailed(self._bench, output, log)
        return output


@contextmanager
def workspace(bench: Bench, key: str) -> Iterator[Workspace]:
    root = cache_folder("builds")
    with exclusive(root / f".{key[:2]}.lock"):
        folder = cache_folder("builds", key)
        os.utime(folder)
        _remove_oldest(root)
        yield Workspace(bench, folder)


def _remove_oldest(root: Path) -> None:
    with suppress(OSError):
        folders = sorted(root.glob("[!.]*"), key=lambda folder: folder.stat().st_mtime)
        for folder in folders[:-_KEPT]:
            with (root / f".{folder.name[:2]}.lock").open("a") as lock:
                if try_lock(lock.fileno()):
                    shutil.rmtree(folder)


def stamp(path: str) -> list[int]:
    """Returns a file's times, size and inode, or [] if it is missing.

    `cp -p` can set the modification time, so the time of change is included.
    """
    try:
        status = Path(path).stat()
    except OSError:
        return []
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino]


def describe_inputs(paths: Iterable[str]) -> dict[str, Any]:
    """Returns the stamp and the hash of each file that a build read, for `are_unchanged`."""
    return {path: [stamp(path), _content_hash(path)] for path in paths}


def are_unchanged(described: Mapping[str, Any]) -> bool:
    """Whether no file has changed.

    A file is hashed only if its stamp differs, as all do when a cache is copied.
    """
    return all(
        stamp(path) == known_stamp or _content_hash(path) == known_hash
        for path, (known_stamp, known_hash) in described.items()
    )


def _content_hash(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return ""
