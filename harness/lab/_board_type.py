"""A kind of board, as its folder's `board.toml` describes it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TypeAlias

from harness._system import TomlTable, read_toml
from harness._text import canonical
from harness.errors import Unsupported
from harness.flows import Flow, built_in_flows, find_flow
from harness.lab._installs import SETTINGS

BOOT_BAUD = 115200
POOLS = ("program", "input", "planned", "method", "temp")
_BUILT_IN = Path(__file__).parent.parent / "_boards"
_KEYS = (
    *("description", "cpu", "unit", "flows", "placement", "needs", "optional", "baud", "recovery"),
    *("flow_needs", "options", "choices", "pools", "timeouts", "build", "emulator", "flash"),
    *("data_cache", "published"),
)
_FLASH_KEYS = (
    *("start", "size", "vectors", "algorithm", "ram"),
    *("pack_targets", "reset", "usb_ids", "before", "header", "boot_rom_end", "xcache"),
    "other_boards",
)

Option: TypeAlias = bool | int | str


@dataclass(frozen=True)
class Timeouts:
    """How long the harness waits for each thing, in seconds."""

    reply: float = 1
    """The wait for an answer to begin, beyond the time on the line. The request is then resent."""
    run: float = 120
    """The wait for one inference."""
    boot: float = 10
    port: float = 10
    probe: float = 30
    flash: float = 900
    command: float = 60
    lock: float = 1800

    def updated(self, parent: TomlTable) -> Timeouts:
        names = [field.name for field in fields(self)]
        table = parent.table("timeouts", names)
        return replace(self, **{name: table.seconds(name, getattr(self, name)) for name in names})


@dataclass(frozen=True)
class Region:
    start: int
    size: int


@dataclass(frozen=True)
class HeaderField:
    """Bytes that the boot header holds at an offset from the start of flash."""

    offset: int
    content: bytes
    what: str


@dataclass(frozen=True)
class Flash:
    start: int
    size: int
    vectors: int
    algorithm: str
    """The path of the flash algorithm. {build} and the names of settings are filled in."""
    ram: tuple[Region, ...]
    pack_targets: tuple[str, ...]
    reset: str
    usb_ids: tuple[str, ...]
    before: tuple[tuple[int, int], ...]
    """The words to write before flashing, each as an address and a value."""
    header: tuple[HeaderField, ...]
    boot_rom_end: int | None = None
    """The last address that a boot ROM touches, if it shuts debuggers out while it runs."""
    xcache: int | None = None
    """The control register of an NXP write-back cache that the probe cannot see into."""
    other_boards: tuple[HeaderField, ...] = ()
    """Bytes of a boot header that give away a similar board, which must not be programmed."""


@dataclass(frozen=True)
class Emulator:
    machine: str
    boot_rom: str
    """The name of the boot ROM's ELF file, which the firmware's build produces."""
    main_ram_size: int


@dataclass(frozen=True)
class PublishedTime:
    """What the board's maker measured for a model of the zoo, for the doctor to compare with."""

    case: str
    flow: str
    microseconds: int
    clock_hz: int
    by: str
    quantized_io: bool = False


@dataclass(frozen=True)
class BoardType:
    name: str
    folder: Path
    description: str
    cpu: str
    unit: str
    flows: tuple[str, ...]
    placement: str
    needs: tuple[str, ...]
    optional: tuple[str, ...]
    flow_needs: Mapping[str, tuple[str, ...]]
    baud: int
    recovery: str
    options: Mapping[str, Option]
    choices: Mapping[str, tuple[str, ...]]
    pools: Mapping[str, int]
    timeouts: Timeouts
    elf: str
    cmake_arguments: tuple[str, ...]
    flash: Flash | None
    """This is None for a board that is a process on this computer."""
    emulator: Emulator | None
    data_cache: bool = False
    """Whether its port can put a cache in front of the pools."""
    published: PublishedTime | None = None

    def has_flow(self, flow: Flow | str) -> bool:
        return find_flow(flow).backend.name in self.flows

    def flow(self, name: Flow | str) -> str:
        """Returns the flow's registered name, or raises if this board lacks its backend."""
        flow = find_flow(name)
        if not self.has_flow(flow):
            others = boards_with(flow.backend.name)
            raise (
                Unsupported(
                    f"The {self.name} board has no {flow} flow; it has {', '.join(self.flows)}.",
                    hint=f"Choose one of those, or --board {' or '.join(others)}.",
                )
                .because(culprit="board", stage="request")
                .about("", flow.name)
            )
        return flow.name


def board_types() -> dict[str, Path]:
    """The folders of the boards that come with the package, by name."""
    return {file.parent.name: file.parent for file in sorted(_BUILT_IN.glob("*/board.toml"))}


def boards_with(backend: str) -> list[str]:
    return [name for name, at in board_types().items() if backend in read_board_type(at).flows]


def read_board_type(folder: Path) -> BoardType:
    top = read_toml(folder / "board.toml", _KEYS, version=1)
    backends = [flow.backend.name for flow in built_in_flows()]
    build = top.table("build", ("elf", "cmake_arguments"))
    pools = top.table("pools", POOLS)
    flow_needs = top.table("flow_needs", backends)
    options = top.table("options")
    choices = top.table("choices", options.names)
    cpu = top.choice("cpu", ("host", "cortex-m33"))
    if (cpu == "host") == ("flash" in top):
        raise top.error("flash", "does not go with cpu", "Every board but a host's has [flash].")
    return BoardType(
        name=folder.name,
        folder=folder,
        description=top.text("description", ""),
        cpu=cpu,
        unit=top.choice("unit", ("ns", "instructions", "cycles")),
        flows=top.choices("flows", backends),
        placement=top.text("placement", ""),
        needs=top.choices("needs", SETTINGS),
        optional=top.choices("optional", SETTINGS),
        flow_needs={flow: flow_needs.choices(flow, SETTINGS) for flow in backends},
        baud=top.integer("baud", BOOT_BAUD, least=1),
        recovery=top.text("recovery", ""),
        options={canonical(name): read_option(options, name) for name in options.names},
        choices={canonical(name): choices.texts(name) for name in choices.names},
        pools={name: pools.size(name) for name in POOLS},
        timeouts=Timeouts().updated(top),
        elf=build.text("elf"),
        cmake_arguments=build.texts("cmake_arguments"),
        flash=_read_flash(top.table("flash", _FLASH_KEYS)) if "flash" in top else None,
        emulator=_read_emulator(top) if "emulator" in top else None,
        data_cache=top.flag("data_cache", False),
        published=_read_published(top) if "published" in top else None,
    )


def read_option(table: TomlTable, name: str) -> Option:
    """Reads a board option, which must be one word because it becomes a C macro."""
    text = str(table.raw(name)).strip()
    if text.casefold() in ("true", "false"):
        return table.flag(name, False)
    if not re.fullmatch(r"\w+", canonical(name) + text, re.ASCII):
        raise table.error(name, f"is {text!r}", "Make it a number, true, false or one word.")
    return int(text) if text.isdecimal() else text


def _read_published(top: TomlTable) -> PublishedTime:
    table = top.table("published", [field.name for field in fields(PublishedTime)])
    return PublishedTime(
        case=table.text("case"),
        flow=table.text("flow"),
        microseconds=table.integer("microseconds", least=1),
        clock_hz=table.integer("clock_hz", least=1),
        by=table.text("by"),
        quantized_io=table.flag("quantized_io", False),
    )


def _read_emulator(top: TomlTable) -> Emulator:
    table = top.table("emulator", ("machine", "boot_rom", "main_ram_size"))
    return Emulator(table.text("machine"), table.text("boot_rom"), table.size("main_ram_size"))


def _read_flash(table: TomlTable) -> Flash:
    ram = table.tables("ram", ("start", "size"))
    if not ram:
        raise table.error("ram", "is missing", "List the RAM that the flash algorithm may run in.")
    return Flash(
        start=table.integer("start"),
        size=table.size("size"),
        vectors=table.integer("vectors"),
        algorithm=table.text("algorithm"),
        ram=tuple(Region(each.integer("start"), each.size("size")) for each in ram),
        pack_targets=tuple(name.casefold() for name in table.texts("pack_targets")),
        reset=table.choice("reset", ("hardware", "system"), "system"),
        usb_ids=tuple(each.casefold() for each in table.texts("usb_ids")),
        before=tuple(
            (each.integer("address"), each.integer("value"))
            for each in table.tables("before", ("address", "value"))
        ),
        header=_read_header_fields(table, "header"),
        other_boards=_read_header_fields(table, "other_boards"),
        boot_rom_end=table.integer("boot_rom_end") if "boot_rom_end" in table else None,
        xcache=table.integer("xcache") if "xcache" in table else None,
    )


def _read_header_fields(table: TomlTable, key: str) -> tuple[HeaderField, ...]:
    def content(field: TomlTable) -> bytes:
        if "text" in field:
            return field.text("text").encode()
        if "byte" in field:
            return bytes([field.integer("byte", bits=8)])
        return field.integer("word").to_bytes(4, "little")

    return tuple(
        HeaderField(each.integer("offset"), content(each), each.text("what"))
        for each in table.tables(key, ("offset", "text", "byte", "word", "what"))
    )
