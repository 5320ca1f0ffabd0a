"""Boards that are locked, flashed and answering.

These names serve the harness's other packages. Tests and programs use `harness.run`.
"""

from harness.device._device import BULK_BYTES, Device, Remedy
from harness.device._emulator import HOW_TO_GET_QEMU, QEMU
from harness.device._faults import (
    IDLE,
    LOADING,
    Crashed,
    Fault,
    StillBusy,
    Trouble,
    Unrecoverable,
)
from harness.device._link import Reply
from harness.device._lock import BoardLock
from harness.device._port import choose_probe, port_of_probe
from harness.device._protocol import CHUNK_BYTES, Fields, Kind, ReplyStatus, Request, counted_list
from harness.device._pyocd import describe_flashing
from harness.device._transcript import Transcript

__all__ = [
    "BULK_BYTES",
    "CHUNK_BYTES",
    "HOW_TO_GET_QEMU",
    "IDLE",
    "LOADING",
    "QEMU",
    "BoardLock",
    "Crashed",
    "Device",
    "Fault",
    "Fields",
    "Kind",
    "Remedy",
    "Reply",
    "ReplyStatus",
    "Request",
    "StillBusy",
    "Transcript",
    "Trouble",
    "Unrecoverable",
    "choose_probe",
    "counted_list",
    "describe_flashing",
    "port_of_probe",
]
