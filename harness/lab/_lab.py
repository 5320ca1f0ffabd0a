"""The lab file: which boards are attached, how to reach them, and what code the lab adds."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from harness._system import TomlTable, read_toml, resolve
from harness._text import canonical, did_you_mean
from harness.errors import BenchFault
from harness.lab._board_type import (
    POOLS,
    BoardType,
    Option,
    Timeouts,
    board_types,
    read_board_type,
    read_option,
)
from harness.lab._installs import SETTINGS, default_settings, require_setting

_BENCH_KEYS = (
    *("type", "probe", "port", "baud", "reset_command", "power_cycle_command", "place"),
    *("coordinator", "pools", "options", "timeouts", "extra_sources", "runtime"),
    *("include_dirs", "definitions", "libraries", "compile_options", "pyocd"),
)
# GCC's name for the language of each suffix. Only .C and .S differ from their lower case.
_LANGUAGES = {
    ".c": "c",
    **dict.fromkeys((".cpp", ".cc", ".cxx", ".c++", ".C"), "c++"),
    ".s": "assembler",
    **dict.fromkeys((".S", ".sx"), "assembler-with-cpp"),
}
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl")


@dataclass(frozen=True)
class Bench:
    """One board, with everything that is known about it before it is touched."""

    name: str
    type: BoardType
    settings: Mapping[str, Path]
    pools: Mapping[str, int]
    options: Mapping[str, Option]
    timeouts: Timeouts
    baud: int
    lab_file: Path | None = None
    """The lab file that lists this bench. An unlisted emulated board is private to its process."""
    probe: str = ""
    port: str = ""
    reset_command: tuple[str, ...] = ()
    power_cycle_command: tuple[str, ...] = ()
    place: str = ""
    coordinator: str = ""
    extra_sources: tuple[Path, ...] = ()
    runtime: bool = True
    """False builds an image without ExecuTorch, which can prove the bench but run no model."""
    include_dirs: tuple[Path, ...] = ()
    definitions: tuple[str, ...] = ()
    """Macros as `NAME` or `NAME=VALUE`. Like `include_dirs`, they apply to `extra_sources` only."""
    libraries: tuple[Path, ...] = ()

    settings_file: Path | None = None
    """The lab file that gave its settings, if that file does not list it."""
    compile_options: tuple[str, ...] = ()
    """Compiler options for `extra_sources`. They come last, so they override all others."""
    pyocd: Mapping[str, str] = field(default_factory=dict)
    """pyOCD's session options, written as on its command line."""

    @property
    def emulated_here(self) -> bool:
        """Whether the harness itself starts this board, as a process or an emulator."""
        if self.type.flash is None:
            return True
        return self.type.emulator is not None and not (self.probe or self.place)

    @property
    def runtime_setting(self) -> str:
        return "executorch_host_prefix" if self.type.cpu == "host" else "executorch_m33_prefix"

    def setting(self, name: str) -> Path:
        return require_setting(self.settings, name, f"The {self.type.name} board")

    def used_settings(self) -> dict[str, Path]:
        """Returns the settings that this board's firmware is built with, and checks each path."""
        names = {*self.type.needs, *(name for name in self.type.optional if name in self.settings)}
        names = names | {self.runtime_setting} if self.runtime else names - {self.runtime_setting}
        return {name: self.setting(name) for name in sorted(names)}


@dataclass(frozen=True)
class Lab:
    """A lab file's settings and boards."""

    settings: Mapping[str, Path] = field(default_factory=default_settings)
    listed: tuple[Bench, ...] = ()
    file: Path | None = None

    def benches(self, name: str) -> tuple[Bench, ...]:
        """The boards that `--board NAME` means: all of a type, one by its name, or a folder."""
        wanted = canonical(name)
        matching = [bench for bench in self.listed if canonical(bench.type.name) == wanted]
        matching = matching or [bench for bench in self.listed if canonical(bench.name) == wanted]
        if matching:
            return tuple(matching)
        folder = _type_folder(name, Path.cwd())
        if folder is None:
            known = {*board_types(), *(bench.name for bench in self.listed)}
            raise BenchFault(
                f"There is no board {name!r}.",
                hint=f"{did_you_mean(name, known)} A folder with a board.toml also serves.",
            )
        return (self.default_bench(folder),)

    def counterparts(self, benches: Sequence[Bench]) -> tuple[Bench, ...]:
        """This lab's boards for those of another: of the same names, or else of the same type."""
        kind, names = benches[0].type, {canonical(bench.name) for bench in benches}
        alike = [bench for bench in self.listed if bench.type.name == kind.name]
        named = [bench for bench in alike if canonical(bench.name) in names]
        return tuple(named or alike or [self.default_bench(kind.folder)])

    def default_bench(self, folder: Path) -> Bench:
        kind = read_board_type(folder)
        return Bench(
            kind.name,
            kind,
            self.settings,
            kind.pools,
            kind.options,
            kind.timeouts,
            kind.baud,
            settings_file=self.file,
        )


def load_lab(path: str | os.PathLike[str] | None = None) -> Lab:
    """Read a lab file, by default the one in ET_HIL_LAB. Without one, the environment decides."""
    if path is None and (default := os.environ.get("ET_HIL_LAB", "").strip()):
        if not resolve(default, Path.cwd()).is_file():
            raise BenchFault(
                f"ET_HIL_LAB names {default}, which is no file.", hint="Correct it, or unset it."
            )
        path = default
    if path is None:
        return Lab()
    top = read_toml(resolve(os.fspath(path), Path.cwd()), ("settings", "boards"), version=1)
    named = top.table("settings", SETTINGS)
    settings = default_settings(
        {name: named.path(name) for name in SETTINGS if named.text(name, "")}
    )
    boards = top.table("boards")
    benches = tuple(
        _read_bench(name, boards.table(name, _BENCH_KEYS), settings) for name in boards.names
    )
    for key in ("probe", "port"):
        _require_distinct(boards, benches, key)
    return Lab(settings, benches, top.file)


def _require_distinct(boards: TomlTable, benches: tuple[Bench, ...], key: str) -> None:
    owners: dict[str, str] = {}
    for bench in benches:
        value = getattr(bench, key).casefold()
        if value and owners.setdefault(value, bench.name) != bench.name:
            raise boards.error(
                f"{bench.name}.{key}", f"is also that of {owners[value]}", "Give each its own."
            )


def _type_folder(name: str, relative_to: Path) -> Path | None:
    for known, folder in board_types().items():
        if canonical(known) == canonical(name):
            return folder
    folder = resolve(name, relative_to)
    return folder if (folder / "board.toml").is_file() else None


def _read_bench(name: str, table: TomlTable, settings: Mapping[str, Path]) -> Bench:
    type_name = table.text("type", name)
    folder = _type_folder(type_name, table.file.parent)
    if folder is None:
        raise table.error(
            "type",
            f"is {type_name!r}, which is no board" if "type" in table else "is missing",
            f"{did_you_mean(type_name, board_types())} A folder with a board.toml also serves.",
        )
    kind = read_board_type(folder)
    pools = table.table("pools", POOLS)
    sources = _read_paths(table, "extra_sources")
    _require_sources(table, sources)
    port = table.text("port", "")
    return Bench(
        name=name,
        type=kind,
        settings=settings,
        pools={pool: pools.size(pool, size) for pool, size in kind.pools.items()},
        options=_read_options(table.table("options", kind.options), kind),
        timeouts=kind.timeouts.updated(table),
        baud=table.integer("baud", kind.baud, least=1),
        lab_file=table.file,
        probe=table.text("probe", ""),
        # A link such as /dev/serial/by-id/... is kept: its target changes when USB re-enumerates.
        port=port if "://" in port else port and str(table.file.parent / Path(port).expanduser()),
        reset_command=table.command("reset_command"),
        power_cycle_command=table.command("power_cycle_command"),
        place=table.text("place", ""),
        coordinator=table.text("coordinator", ""),
        extra_sources=sources,
        runtime=table.flag("runtime", True),
        include_dirs=_read_paths(table, "include_dirs", folders=True),
        definitions=_read_definitions(table),
        libraries=_read_paths(table, "libraries"),
        compile_options=_read_compile_options(table),
        pyocd=_read_pyocd_options(table.table("pyocd")),
    )


def _read_pyocd_options(table: TomlTable, prefix: str = "") -> dict[str, str]:
    """Flattens pyOCD's options, whose dotted names TOML reads as nested tables."""
    options: dict[str, str] = {}
    for name in table.names:
        value, full_name = table.raw(name), prefix + name.strip().casefold()
        if isinstance(value, dict):
            options |= _read_pyocd_options(table.table(name), f"{full_name}.")
        else:
            options[full_name] = str(value).strip()
    return options


def _read_paths(table: TomlTable, key: str, *, folders: bool = False) -> tuple[Path, ...]:
    paths = tuple(resolve(each, table.file.parent) for each in table.texts(key))
    for path in paths:
        if not (path.is_dir() if folders else path.is_file()):
            kind = "folder" if folders else "file"
            hint = "Check it. Paths are relative to the lab file."
            raise table.error(key, f"names {path}, which is no {kind}", hint)
    return paths


def _read_definitions(table: TomlTable) -> tuple[str, ...]:
    definitions = tuple(each.strip().removeprefix("-D") for each in table.texts("definitions"))
    for each in definitions:
        if not re.fullmatch(r"[A-Za-z_]\w*(=[^;#\n]*)?", each, re.ASCII):
            hint = 'Write "NAME" or "NAME=VALUE", with no ; or # in the value.'
            raise table.error("definitions", f"has {each!r}", hint)
    return definitions


def _read_options(table: TomlTable, kind: BoardType) -> dict[str, Option]:
    for name, allowed in kind.choices.items():
        if name in table:
            table.choice(name, allowed)
    return {
        name: read_option(table, name) if name in table else default
        for name, default in kind.options.items()
    }


def language_of(name: str) -> str:
    """Returns GCC's name for the file's language, or "" if the file is not compiled."""
    suffix = PurePath(name).suffix
    return _LANGUAGES.get(suffix) or _LANGUAGES.get(suffix.lower(), "")


def _require_sources(table: TomlTable, sources: Sequence[Path]) -> None:
    if len({source.name for source in sources}) < len(sources):
        raise table.error("extra_sources", "has two files of one name", "Rename one.")
    for source in sources:
        if not language_of(source.name) and source.suffix.lower() not in _HEADERS:
            raise table.error(
                "extra_sources",
                f"names {source.name}, which is no C, C++ or assembly source",
                f"It takes {', '.join(_LANGUAGES)} and headers. A library goes under libraries.",
            )


def _read_compile_options(table: TomlTable) -> tuple[str, ...]:
    """Reads `compile_options`, a list or one string, and splits it into words as a shell would."""
    hint = 'Write them as in ["-O3", "-funroll-loops"], each with its value joined to it.'
    try:
        words = [word for text in table.texts("compile_options") for word in shlex.split(text)]
    except ValueError:
        raise table.error("compile_options", "has a quote that is not closed", hint) from None
    for position, word in enumerate(words):
        # CMake would take these for a list, a generator expression or the end of its quotes.
        if re.search(r";|\$<|\]=\]", word) or not (position or word.startswith("-")):
            raise table.error("compile_options", f"has {word!r}", hint)
    return tuple(words)
