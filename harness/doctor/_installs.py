"""Checks of this computer: tools, libraries and access rights. None touches a board."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import partial
from importlib import metadata
from pathlib import Path

from harness._children import find_tool, run_to_end
from harness.device import HOW_TO_GET_QEMU, QEMU, choose_probe, describe_flashing, port_of_probe
from harness.doctor._finding import Finding, attempt
from harness.errors import BenchFault
from harness.image import Install
from harness.lab import ARM_COMPILER, Bench

_USB_DEVICES = Path("/sys/bus/usb/devices")
_USB_NODES = Path("/dev/bus/usb")
_FLOW_PACKAGES = {
    "cmsis-nn": ("tosa-tools", 'In the checkout: pip install ".[cmsis-nn]".'),
    "neutron": ("eiq-neutron-sdk", "Install NXP's eIQ Neutron SDK: see docs/rt700.md."),
}


def check_installs(bench: Bench) -> Iterator[Finding]:
    yield attempt("toolchain", partial(_toolchain, bench), "MISSING")
    if bench.emulated_here and bench.type.emulator:
        yield attempt("emulator", partial(_version_of, QEMU, HOW_TO_GET_QEMU), "MISSING")
    if "mcux_sdk_dir" in bench.type.needs:
        yield attempt("SDK", lambda: str(bench.setting("mcux_sdk_dir")), "MISSING")
    if bench.runtime:
        runtime = attempt("runtime", partial(_runtime, bench), "MISSING")
        yield runtime
        if not runtime.blocks:
            yield attempt("exporter", partial(_exporter, bench), "note")
    for flow in bench.type.flows:
        if flow in _FLOW_PACKAGES:
            yield attempt(flow, partial(_flow, bench, flow), "note")
    if bench.type.flash and bench.type.flash.pack_targets:
        yield attempt("pack", partial(describe_flashing, bench), "MISSING")
    if not bench.emulated_here:
        yield from _check_connections(bench)


def _check_connections(bench: Bench) -> Iterator[Finding]:
    if bench.place:
        hint = 'In the checkout: pip install ".[labgrid]".'
        yield attempt("labgrid", partial(_package, "labgrid", hint), "MISSING")
        return
    if ":" not in bench.probe:
        yield attempt("udev", partial(_usb_rights, bench), "MISSING")
    probe = attempt("probe", partial(_probe, bench), "MISSING")
    yield probe
    if bench.port or not probe.blocks:
        yield attempt("port", partial(_serial_port, bench, probe.detail), "MISSING")


def _version_of(tool: str, how: str) -> str:
    status, output = run_to_end([find_tool(tool, how), "--version"], 30)
    if status != 0 or not output.strip():
        raise BenchFault(f"{tool} --version ended with status {status}: {output[-300:]}", hint=how)
    return output.splitlines()[0]


def _toolchain(bench: Bench) -> str:
    compiler = os.environ.get("CXX") or "c++"
    if bench.type.cpu != "host":
        compiler = str(bench.setting("armgcc_dir") / "bin" / ARM_COMPILER)
    for tool in ("cmake", "ninja"):
        find_tool(tool, f"pip install {tool}")
    return _version_of(compiler, "On Debian: apt install g++.")


def _runtime(bench: Bench) -> str:
    return f"ExecuTorch {Install(bench).version} in {bench.setting(bench.runtime_setting)}"


def _exporter(bench: Bench) -> str:
    exporter, runtime = metadata.version("executorch"), Install(bench).version
    found = f"ExecuTorch {exporter}, torch {metadata.version('torch')}"
    releases = [re.match(r"\d+\.\d+", each) for each in (exporter, runtime)]
    if len({release and release[0] for release in releases}) > 1:
        raise BenchFault(
            f"{found}, while the runtime is {runtime}.",
            hint="Make sure that both are of one release: kernel signatures change between them.",
        )
    return found


def _package(name: str, hint: str) -> str:
    try:
        return f"{name} {metadata.version(name)}"
    except metadata.PackageNotFoundError:
        raise BenchFault(f"The package {name} is not installed.", hint=hint) from None


def _flow(bench: Bench, flow: str) -> str:
    package = _package(*_FLOW_PACKAGES[flow])
    libraries = [str(bench.setting(name)) for name in bench.type.flow_needs.get(flow, ())]
    return ", ".join([package, *libraries])


def _usb_rights(bench: Bench) -> str:
    assert bench.type.flash
    nodes = []
    for vendor_file in _USB_DEVICES.glob("*/idVendor"):
        vendor, product, bus, number = (
            vendor_file.with_name(name).read_text().strip()
            for name in ("idVendor", "idProduct", "busnum", "devnum")
        )
        if f"{vendor}:{product}" in bench.type.flash.usb_ids:
            nodes.append(_USB_NODES / f"{int(bus):03}" / f"{int(number):03}")
            if not os.access(nodes[-1], os.R_OK | os.W_OK):
                raise BenchFault(
                    f"This user may not open the probe at {nodes[-1]}.",
                    hint="Join the group plugdev, put this line in /etc/udev/rules.d/50-probe.rules"
                    f' and plug the probe in again:\nSUBSYSTEM=="usb", ATTR{{idVendor}}=="{vendor}"'
                    f', ATTR{{idProduct}}=="{product}", MODE="0660", GROUP="plugdev"',
                )
    return f"may open {', '.join(map(str, nodes))}" if nodes else "no probe on USB to check"


def _probe(bench: Bench) -> str:
    assert bench.type.flash
    return choose_probe(bench.type.flash.usb_ids, bench.probe, bench.port)


def _serial_port(bench: Bench, probe: str) -> str:
    """Not opened here: another run may be using it."""
    hint = "Check the cable, and `port` in the lab file."
    try:
        port = bench.port or port_of_probe(probe)
    except FileNotFoundError as error:
        raise BenchFault(f"The port was not found: {error.strerror}.", hint=hint) from error
    if "://" not in port and not Path(port).exists():
        raise BenchFault(f"There is no {port}.", hint=hint)
    if "://" not in port and not os.access(port, os.R_OK | os.W_OK):
        raise BenchFault(
            f"This user may not open {port}.", hint=f"Join the group {Path(port).group()}."
        )
    return port
