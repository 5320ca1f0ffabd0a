"""The pyOCD session for a board: the vendor's pack if there is one, else a target of our own."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pyocd.core.helpers import ConnectHelper
from pyocd.core.memory_map import FlashRegion, MemoryMap, RamRegion
from pyocd.core.session import Session
from pyocd.coresight.coresight_target import CoreSightTarget
from pyocd.target import TARGET
from pyocd.target.pack.pack_target import ManagedPacks, PackTargets

from harness.device._faults import Hopeless
from harness.device._probe import TargetSpec
from harness.errors import BenchFault

_OWN_TARGET = "et_hil_board"
# Asking pyOCD for no more than this keeps it from prompting, waiting or erasing the chip.
_OPTIONS = {
    "no_config": True,
    "auto_unlock": False,
    "chip_erase": "sector",
    "smart_flash": True,
    "hide_programming_progress": True,
    # Resuming on disconnect would clear DEMCR, and with it a running cycle counter.
    "resume_on_disconnect": False,
    "cache.enable_memory": False,
    "cache.enable_register": False,
    "frequency": 4_000_000,
}


def open_session(spec: TargetSpec, *, to_flash: bool) -> Any:
    """A session that is not `to_flash` attaches without disturbing the running firmware."""
    probes = ConnectHelper.get_all_connected_probes(blocking=False, unique_id=spec.probe)
    if len(probes) != 1:
        raise BenchFault(
            f"pyOCD finds {len(probes) or 'no'} probes with the id {spec.probe}.",
            hint="Check the cable, and with `pyocd list` that this user may open the probe.",
        )
    pack_target = _pack_target(spec) if to_flash else None
    options = _OPTIONS | {
        "target_override": pack_target or _own_target(spec, to_flash),
        "connect_mode": "halt" if to_flash else "attach",
        "reset_type": spec.flash.reset,
        # pyOCD runs the pyocd_user.py of its project folder. This one has none.
        "project_dir": str(Path(__file__).parent),
    }
    if spec.emulated:
        options |= {"reset.post_delay": 0.0, "reset.hold_time": 0.0}
    session = Session(probes[0], options=options)
    try:
        session.open()
    except BaseException:
        session.close()
        raise
    return session


def _pack_target(spec: TargetSpec) -> str | None:
    if spec.pack:
        PackTargets.populate_targets_from_pack(str(spec.pack))
    for name in spec.flash.pack_targets:
        if name not in TARGET and not spec.pack:
            ManagedPacks.populate_target(name)
        if name in TARGET:
            return name
    if spec.pack:
        raise Hopeless(
            f"The pack {spec.pack} has none of the devices {', '.join(spec.flash.pack_targets)}.",
            hint="Name the right pack, or none, to use the SDK's flash algorithm.",
        )
    return None


def _own_target(spec: TargetSpec, to_flash: bool) -> str:
    regions = [
        RamRegion(start=ram.start, length=ram.size, is_default=ram == spec.flash.ram[0])
        for ram in spec.flash.ram
    ]
    if to_flash:
        if not spec.algorithm.is_file():
            raise Hopeless(
                f"The flash algorithm {spec.algorithm} does not exist.",
                hint="Install the chip's CMSIS pack, or an SDK that has this file.",
            )
        flash = spec.flash
        regions.append(
            FlashRegion(
                start=flash.start, length=flash.size, flm=str(spec.algorithm), is_boot_memory=True
            )
        )

    class BoardTarget(CoreSightTarget):  # type: ignore[misc]
        def __init__(self, session: Any) -> None:
            super().__init__(session, MemoryMap(*regions))

    TARGET[_OWN_TARGET] = BoardTarget
    return _OWN_TARGET
