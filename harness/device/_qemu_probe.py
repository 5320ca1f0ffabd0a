"""A pyOCD debug probe for QEMU. Its id is `qemu:` and the path of the machine's GDB socket."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyocd.core.plugin import Plugin
from pyocd.probe.debug_probe import DebugProbe

from harness.device._gdb import GdbStub
from harness.device._qemu_core import ROM_TABLE, QemuCore

_DP_IDENTITY, _DP_CONTROL = 0x0, 0x4
_POWER_REQUESTS = 0x50000000
_AP_CONTROL = 0x00
_AP_FIXED = {0xF8: ROM_TABLE | 3, 0xFC: 0x14770015}  # BASE, and the IDR of an AHB5 access port.


class QemuProbe(DebugProbe):  # type: ignore[misc]
    vendor_name = "QEMU"
    product_name = "GDB stub"
    supported_wire_protocols = (DebugProbe.Protocol.DEFAULT, DebugProbe.Protocol.SWD)
    wire_protocol = DebugProbe.Protocol.SWD
    capabilities = frozenset([DebugProbe.Capability.MANAGED_AP_SELECTION])

    @classmethod
    def get_all_connected_probes(
        cls, unique_id: str | None = None, is_explicit: bool = False
    ) -> list[QemuProbe]:
        return [cls(unique_id)] if is_explicit and unique_id else []

    @classmethod
    def get_probe_with_id(cls, unique_id: str, is_explicit: bool = False) -> QemuProbe | None:
        return cls(unique_id) if is_explicit else None

    def __init__(self, socket_path: str) -> None:
        super().__init__()
        self._socket_path = socket_path
        self._core: QemuCore | None = None
        self._power = 0
        self._ap_control = 0x03800052
        self._in_reset = False

    @property
    def unique_id(self) -> str:
        return f"qemu:{self._socket_path}"

    @property
    def is_open(self) -> bool:
        return self._core is not None

    def open(self) -> None:
        self._core = QemuCore(GdbStub(Path(self._socket_path)))

    def close(self) -> None:
        if self._core:
            self._core.close()
        self._core = None

    def connect(self, protocol: object = None) -> None:
        """There is no wire to set up."""

    def disconnect(self) -> None:
        """There is no wire to let go of."""

    def set_clock(self, frequency: float) -> None:
        """There is no wire to clock."""

    def reset(self) -> None:
        if self._core:
            self._core.reset()

    def assert_reset(self, asserted: bool) -> None:
        if self._in_reset and not asserted:
            self.reset()
        self._in_reset = asserted

    def is_reset_asserted(self) -> bool:
        return self._in_reset

    def read_dp(self, addr: int, now: bool = True) -> int | Callable[[], int]:
        # Each acknowledge bit lies just above its request.
        registers = {_DP_IDENTITY: 0x6BA02477, _DP_CONTROL: self._power | self._power << 1}
        return _result(registers.get(addr, 0), now)

    def write_dp(self, addr: int, data: int) -> None:
        if addr == _DP_CONTROL:
            self._power = data & _POWER_REQUESTS

    def read_ap(self, addr: int, now: bool = True) -> int | Callable[[], int]:
        return _result({**_AP_FIXED, _AP_CONTROL: self._ap_control}.get(addr, 0), now)

    def write_ap(self, addr: int, data: int) -> None:
        if addr == _AP_CONTROL:
            self._ap_control = data

    def get_memory_interface_for_ap(self, ap_address: Any) -> QemuCore | None:
        return self._core if ap_address.nominal_address == 0 else None


def _result(value: int, now: bool) -> int | Callable[[], int]:
    return value if now else lambda: value


class QemuProbePlugin(Plugin):  # type: ignore[misc]
    name = "qemu"
    description = "A Cortex-M33 under QEMU"

    def load(self) -> type[QemuProbe]:
        return QemuProbe
