"""Checks of this computer: tools, libraries and access rights. None touches a board."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Literal, TypeAlias

from harness._system import find_tool, run_to_end
from harness.device import HOW_TO_GET_QEMU, QEMU, choose_probe, describe_flashing, port_of_probe
from harness.errors import BenchFault, HarnessError
from harness.flows import Backend, find_flow
from harness.image import Install, limitations, misleading_options
from harness.lab import ARM_COMPILER, Bench, executorch_commit, untested_executorch

Status: TypeAlias = Literal["ok", "note", "MISSING", "FAILED", "not run"]
_USB_DEVICES = Path("/sys/bus/usb/devices")
_USB_NODES = Path("/dev/bus/usb")
_SDK_EXECUTORCH = "middleware/eiq/executorch"
_SDK_ARCHIVE = "lib/cm33/armgcc/libexecutorch.a"


@dataclass(frozen=True)
class StepResult:
    """What one step of the doctor found."""

    check: str
    state: Status
    """A `note` is about what only some flows need, bears only on counts, or may be harmless."""
    detail: str

    @property
    def blocks(self) -> bool:
        return self.state in ("MISSING", "FAILED")

    def __str__(self) -> str:
        head = f"  {self.state:<8} {self.check:<12} "
        return head + textwrap.indent(self.detail, " " * len(head)).lstrip()


def attempt(check: str, look: Callable[[], str], otherwise: Status) -> StepResult:
    """Runs one step. `look` returns what it found, or raises the error that a test would meet."""
    try:
        return StepResult(check, "ok", look())
    except HarnessError as error:
        return StepResult(check, otherwise, str(error))


def check_installs(bench: Bench) -> Iterator[StepResult]:
    yield attempt("toolchain", partial(_toolchain, bench), "MISSING")
    if bench.emulated_here and bench.type.emulator:
        yield attempt("emulator", partial(_version_of, QEMU, HOW_TO_GET_QEMU), "MISSING")
    if "mcux_sdk_dir" in bench.type.needs:
        yield attempt("SDK", lambda: str(bench.setting("mcux_sdk_dir")), "MISSING")
    if "nsys_path" in bench.type.needs:
        yield attempt("simulator", partial(_simulator, bench), "MISSING")
    if bench.runtime:
        runtime = attempt("runtime", partial(_runtime, bench), "MISSING")
        yield runtime
        if not runtime.blocks:
            yield attempt("kernels", partial(_kernel_libraries, bench), "note")
            for each in (*misleading_options(bench), *limitations(bench)):
                yield StepResult(each.name, "note", str(each))
            yield attempt("exporter", partial(_exporter, bench), "note")
    for backend in (find_flow(name).backend for name in bench.type.flows):
        if backend.distribution:
            yield attempt(backend.name, partial(_backend, bench, backend), "note")
        needs = bench.type.flow_needs.get(backend.name, ())
        if (driver := backend.driver) and driver.setting in bench.settings.keys() & needs:
            yield attempt("driver", partial(_driver, bench, backend, driver.setting), "note")
    if bench.type.flash and bench.type.flash.pack_targets:
        yield attempt("pack", partial(describe_flashing, bench), "MISSING")
    if not bench.emulated_here:
        yield from _check_connections(bench)


def _simulator(bench: Bench) -> str:
    settings = bench.used_settings()
    backend = bench.setting(bench.runtime_setting) / "lib/libexecutorch_delegate_neutron.a"
    if not backend.exists():
        raise BenchFault(
            f"{backend} is missing.",
            hint="Set EXECUTORCH_HOST_PREFIX to an install with the Neutron backend.",
        )
    return str(settings["nsys_path"])


def _check_connections(bench: Bench) -> Iterator[StepResult]:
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
    try:
        install = Install(bench)
    except BenchFault:
        _refuse_sdk_executorch(bench)
        raise
    install.require_abi()
    install.require_current()
    return f"ExecuTorch {install.version} in {install.prefix}, content {install.content_hash()}"


def _kernel_libraries(bench: Bench) -> str:
    install = Install(bench)
    if missing := install.missing_parts():
        parts = ", ".join(f"{name} (for {use})" for name, use in missing.items())
        raise BenchFault(
            f"{install.prefix / 'lib'} lacks {parts}.",
            hint="Build and install them if your programs need them: see docs/boards.md.",
        )
    if install.is_static:
        return f"{len(install.linkable)} can be linked"
    return f"the wheel's, of which {len(install.optimized())} are optimized and not portable"


def _exporter(bench: Bench) -> str:
    exporter, runtime = metadata.version("executorch"), Install(bench).version
    found = f"ExecuTorch {exporter}, torch {metadata.version('torch')}"
    releases = [re.match(r"\d+\.\d+", each) for each in (exporter, runtime)]
    if len({release and release[0] for release in releases}) > 1:
        raise BenchFault(
            f"{found}, while the runtime is {runtime}.",
            hint="Make sure that both are of one release: kernel signatures change between them.",
        )
    if warning := untested_executorch():
        raise BenchFault(warning)
    return f"{found}, commit {executorch_commit()[:12] or 'unknown'}"


def _package(name: str, hint: str) -> str:
    try:
        return f"{name} {metadata.version(name)}"
    except metadata.PackageNotFoundError:
        raise BenchFault(f"The package {name} is not installed.", hint=hint) from None


def _backend(bench: Bench, backend: Backend) -> str:
    package = _package(backend.distribution, backend.install_hint)
    libraries = [str(bench.setting(name)) for name in bench.type.flow_needs.get(backend.name, ())]
    return ", ".join([package, *libraries])


def _driver(bench: Bench, backend: Backend, setting: str) -> str:
    runtime = bench.settings.get(bench.runtime_setting)
    return backend.describe_driver(bench.setting(setting), runtime)


def _usb_rights(bench: Bench) -> str:
    nodes = []
    for device in _usb_probes(bench):
        vendor, product, bus, number = (
            _attribute(device, name) for name in ("idVendor", "idProduct", "busnum", "devnum")
        )
        nodes.append(_USB_NODES / f"{int(bus):03}" / f"{int(number):03}")
        if not os.access(nodes[-1], os.R_OK | os.W_OK):
            raise BenchFault(
                f"This user may not open the probe at {nodes[-1]}.",
                hint="Join the group plugdev, put this line in /etc/udev/rules.d/50-probe.rules"
                f' and plug the probe in again:\nSUBSYSTEM=="usb", ATTR{{idVendor}}=="{vendor}"'
                f', ATTR{{idProduct}}=="{product}", MODE="0660", GROUP="plugdev"',
            )
    return f"may open {', '.join(map(str, nodes))}" if nodes else "no probe on USB to check"


def _usb_probes(bench: Bench) -> list[Path]:
    """Returns the USB devices that could be this bench's probe, as `choose_probe` prefers them."""
    assert bench.type.flash
    devices = [each.parent for each in _USB_DEVICES.glob("*/idVendor")]
    if bench.probe:
        return [x for x in devices if bench.probe.casefold() in _attribute(x, "serial").casefold()]
    ids = {x: f"{_attribute(x, 'idVendor')}:{_attribute(x, 'idProduct')}" for x in devices}
    kinds = bench.type.flash.usb_ids
    own_kind = [x for x in devices if ids[x] in kinds]
    return own_kind or [x for x in devices if any(fnmatchcase(ids[x], each) for each in kinds)]


def _attribute(device: Path, name: str) -> str:
    return (device / name).read_text().strip() if (device / name).exists() else ""


def _probe(bench: Bench) -> str:
    assert bench.type.flash
    return choose_probe(bench.type.flash.usb_ids, bench.probe, bench.port)


def _serial_port(bench: Bench, probe: str) -> str:
    """Checks that the port exists and may be opened. It is not opened: a run may be using it."""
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


def _refuse_sdk_executorch(bench: Bench) -> None:
    """Raises if the runtime that is named, or else the only one at hand, is the SDK's."""
    named, sdk = bench.settings.get(bench.runtime_setting), bench.settings.get("mcux_sdk_dir")
    folders = [named, *named.parents] if named else []
    if sdk and not named and bench.type.cpu != "host":
        folders = [sdk / _SDK_EXECUTORCH]
    for folder in folders:
        if (folder / _SDK_ARCHIVE).exists():
            exporter = metadata.version("executorch")
            raise BenchFault(
                f"The MCUXpresso SDK's own ExecuTorch, in {folder}, will not do. It is of the "
                f"SDK's release (1.2 in SDK 26.06), and programs are exported by {exporter}. It is "
                "also one archive, where the harness links kernel libraries of their own.",
                hint=f"Build ExecuTorch {exporter} for Cortex-M33, as docs/boards.md describes, "
                "and set EXECUTORCH_M33_PREFIX to where it is installed.",
            )
