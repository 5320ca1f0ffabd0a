"""The pyOCD session for a board: the vendor's pack if there is one, else a target of our own."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from pyocd.core import exceptions
from pyocd.core.helpers import ConnectHelper
from pyocd.core.memory_map import FlashRegion, MemoryMap, RamRegion, RomRegion
from pyocd.core.options import OPTIONS_INFO
from pyocd.core.session import Session
from pyocd.coresight.coresight_target import CoreSightTarget
from pyocd.target import TARGET
from pyocd.target.pack.flash_algo import PackFlashAlgo
from pyocd.target.pack.pack_target import ManagedPacks, PackTargets
from pyocd.utility.cmdline import convert_one_session_option

from harness._text import did_you_mean
from harness.device._faults import Unrecoverable
from harness.device._probe import SessionSpec
from harness.device._sequences import open_core, power_up, wake_by_reset_pin
from harness.errors import BenchFault
from harness.lab import Flash

_log = logging.getLogger(__name__)

_OWN_TARGET = "et_hil_board"
_DEFAULTS = {"frequency": 4_000_000, "connect_mode": "halt", "smart_flash": True}
# These keep pyOCD from prompting, waiting or erasing the chip, so a lab file cannot change them.
_FIXED = {
    "no_config": True,
    "user_script": None,
    # pyOCD runs the pyocd_user.py of its project folder. This one has none.
    "project_dir": str(Path(__file__).parent),
    "auto_unlock": False,
    "chip_erase": "sector",
    "hide_programming_progress": True,
    # Resuming on disconnect would clear DEMCR, and with it a running cycle counter.
    "resume_on_disconnect": False,
    "cache.enable_memory": False,
    "cache.enable_register": False,
}
_FROM_OUR_FILES = ("target_override", "reset_type", "pack")


def open_session(spec: SessionSpec, *, to_flash: bool) -> Any:
    """A session that is not `to_flash` attaches without disturbing the running firmware."""
    from_pack = pack_target(spec.pack, spec.flash.pack_targets) if to_flash else None
    options = _DEFAULTS | _lab_options(spec.options) | _FIXED
    options["target_override"] = from_pack or _own_target(spec, to_flash)
    options["reset_type"] = spec.flash.reset
    if not to_flash:
        options["connect_mode"] = "attach"
    if spec.emulated:
        options |= {"reset.post_delay": 0.0, "reset.hold_time": 0.0}
    connecting = _Connecting(spec.flash, to_flash=to_flash, from_pack=bool(from_pack))
    try:
        return _open(spec.probe, options, connecting)
    except exceptions.Error as error:
        if not to_flash or isinstance(error, exceptions.ProbeError):
            raise
        # Firmware can put the core, or the whole debug port, to sleep.
        _log.warning("The chip did not answer, so the reset pin is tried: %s", error)
    return _open(spec.probe, options, replace(connecting, after_reset_pin=True))


def _open(probe: str, options: Mapping[str, object], connecting: _Connecting) -> Any:
    probes = ConnectHelper.get_all_connected_probes(blocking=False, unique_id=probe)
    if len(probes) != 1:
        raise BenchFault(
            f"pyOCD finds {len(probes) or 'no'} probes with the id {probe}.",
            hint="Check the cable, and that `pyocd list` shows this id to this user. A J-Link "
            "needs SEGGER's J-Link software.",
        )
    session = Session(probes[0], options=options)
    session.delegate = connecting
    try:
        session.open()
    except BaseException:
        session.close()
        raise
    return session


def _lab_options(texts: Mapping[str, str]) -> dict[str, object]:
    """pyOCD would only log a warning about a name or a value that it does not know."""
    options = {}
    for name, text in texts.items():
        if name in _FIXED or name in _FROM_OUR_FILES:
            raise Unrecoverable(
                f"The lab file sets pyocd.{name}, which the harness sets itself.", hint="Remove it."
            )
        if name not in OPTIONS_INFO:
            raise Unrecoverable(
                f"The lab file sets pyocd.{name}, which is no option of pyOCD.",
                hint=did_you_mean(name, OPTIONS_INFO).partition("Known:")[0]
                + "pyOCD's manual lists its session options.",
            )
        with suppress(ValueError, IndexError):
            options[name] = convert_one_session_option(name, text)[1]
        if options.get(name) is None:
            raise Unrecoverable(
                f"The lab file sets pyocd.{name} to {text!r}, which pyOCD does not take.",
                hint=f"pyOCD says of it: {OPTIONS_INFO[name].help}",
            )
    return options


@dataclass(frozen=True)
class _Connecting:
    """A delegate of pyOCD's, which changes the steps by which it connects."""

    flash: Flash
    to_flash: bool
    from_pack: bool
    after_reset_pin: bool = False

    def will_init_target(self, target: Any, init_sequence: Any) -> None:
        if self.after_reset_pin:
            init_sequence.insert_before("dp_init", ("wake", lambda: wake_by_reset_pin(target.dp)))
        if not self.from_pack:
            init_sequence.wrap_task(
                "dp_init",
                lambda steps: steps.replace_task("power_up_debug", lambda: power_up(target.dp)),
            )
        if self.to_flash:
            init_sequence.insert_after(
                "unlock_device", ("open_core", lambda: open_core(target.dp, self.flash))
            )


def pack_target(pack: Path | None, names: Sequence[str]) -> str | None:
    """The first of `names` that the named pack has, or else a pack that is installed."""
    if pack:
        try:
            PackTargets.populate_targets_from_pack(str(pack))
        except (exceptions.Error, OSError, SyntaxError) as error:
            raise Unrecoverable(
                f"The pack {pack} cannot be read: {error}.",
                hint="Name a .pack file, or the folder that holds its .pdsc file.",
            ) from error
    for name in names:
        # `pyocd pack install` and CMSIS-Toolbox each keep their own packs.
        for populate in (ManagedPacks.populate_target, PackTargets.populate_target_from_index):
            if name not in TARGET and not pack:
                populate(name)
        if name in TARGET:
            return name
    if pack:
        raise Unrecoverable(
            f"The pack {pack} has none of the devices {', '.join(names)}.",
            hint="Name the right pack, or none, to use the SDK's flash algorithm.",
        )
    return None


def require_algorithm(algorithm: Path, flash: Flash) -> None:
    """pyOCD would only log a warning about a file it cannot use."""
    hint = "Install the chip's CMSIS pack, or an SDK that has this file."
    try:
        start = PackFlashAlgo(str(algorithm)).flash_start
    except (exceptions.Error, OSError, ELFError) as error:
        raise Unrecoverable(
            f"The flash algorithm {algorithm} cannot be read: {error}.", hint=hint
        ) from error
    if start != flash.start:
        raise Unrecoverable(
            f"The flash algorithm {algorithm} is for {start:#x}, not {flash.start:#x}.", hint=hint
        )


def _own_target(spec: SessionSpec, to_flash: bool) -> str:
    flash = spec.flash
    regions = [
        RamRegion(start=ram.start, length=ram.size, is_default=ram == flash.ram[0])
        for ram in flash.ram
    ]
    if to_flash:
        require_algorithm(spec.algorithm, flash)
        regions.append(
            FlashRegion(
                start=flash.start, length=flash.size, flm=str(spec.algorithm), is_boot_memory=True
            )
        )
    else:
        # GDB reads only the memory that it is told of.
        regions.append(RomRegion(start=flash.start, length=flash.size))

    class BoardTarget(CoreSightTarget):  # type: ignore[misc]
        def __init__(self, session: Any) -> None:
            super().__init__(session, MemoryMap(*regions))

    TARGET[_OWN_TARGET] = BoardTarget
    return _OWN_TARGET
