"""The emulated chip as a board on another machine: pyOCD's probe server, ser2net and labgrid."""

from contextlib import closing
from dataclasses import replace

import pytest

from harness.device._device import Remedy
from harness.device._emulator import Qemu
from harness.image._build import build_image
from harness.lab import load_lab
from harness.run import open_board
from tests.support.faults import assert_sound, counted_loop
from tests.support.labs import needs_m33_runtime, write_lab
from tests.support.remote import HOST, Labgrid, probe_server, serial_server


@pytest.fixture
def far_chip(tmp_path):
    """The emulator, and the port of the probe server in front of it."""
    bench = replace(load_lab().benches("qemu-m33")[0], runtime=False)
    with closing(Qemu(bench)) as qemu:
        qemu.start(build_image(bench))
        with probe_server(qemu.probe, tmp_path) as port:
            yield qemu, port


def flash_and_count(device):
    device.bring_up(device.image, Remedy.REFLASH)
    return device.spin(100)


@pytest.mark.parametrize("runtime", [False, pytest.param(True, marks=needs_m33_runtime)])
def test_a_probe_server_with_an_rfc_2217_port(far_chip, tmp_path, runtime):
    qemu, port = far_chip
    with serial_server(qemu.port) as url:
        keys = {"probe": f"remote:{HOST}:{port}", "port": url, "runtime": runtime}
        with open_board("far", lab=write_lab(tmp_path, far={"type": "qemu-m33", **keys})) as board:
            assert board._on_device(flash_and_count) == counted_loop(100)
            if runtime:
                assert_sound(board, size=1024)


def test_a_labgrid_place_is_held_while_in_use_and_released_after(far_chip, tmp_path):
    qemu, port = far_chip
    with Labgrid(tmp_path, qemu.port) as labgrid:
        labgrid.client("set-tags", f"pyocd_port={port}")
        keys = {"place": "bench", "coordinator": labgrid.address, "runtime": False}
        with open_board("far", lab=write_lab(tmp_path, far={"type": "qemu-m33", **keys})) as board:
            assert board._on_device(flash_and_count) == counted_loop(100)
            assert labgrid.holder() != "None"
        assert labgrid.holder() == "None"


def test_a_raw_port_of_a_labgrid_place_carries_the_link_at_its_fixed_rate(far_chip, tmp_path):
    qemu, port = far_chip
    with serial_server(qemu.port, raw=True) as url:
        exported = f"NetworkSerialPort: {{host: {HOST}, port: {url.split(':')[2]}, protocol: raw}}"
        with Labgrid(tmp_path, resource=exported) as labgrid:
            labgrid.client("set-tags", f"pyocd_port={port}")
            keys = {"place": "bench", "coordinator": labgrid.address, "runtime": False}
            lab = write_lab(tmp_path, far={"type": "qemu-m33", "baud": 1000000, **keys})
            with open_board("far", lab=lab) as board:
                assert board._on_device(flash_and_count) == counted_loop(100)
                assert board._on_device(lambda device: device.link.baud) == 115200
