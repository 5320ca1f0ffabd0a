"""From addresses in an image to functions and source lines."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from harness._system import run_to_end
from harness.errors import BenchFault
from harness.image._kernels import listed_kernels
from harness.lab import Bench

_FRAME = re.compile(r"^(?:0x(\w+): | \(inlined by\) )(.*) at (.*):(\d+|\?)", re.MULTILINE)


@dataclass(frozen=True)
class CodeLocation:
    function: str
    file: str = ""
    line: int = 0

    @property
    def source(self) -> str:
        """The place as `file:line`, or "" for code that was built without debug information."""
        return f"{Path(self.file).name}:{self.line}" if self.line else ""

    def __str__(self) -> str:
        return f"{self.function} ({self.source})" if self.line else self.function


def locate(bench: Bench, elf: Path, addresses: Iterable[int]) -> dict[int, list[CodeLocation]]:
    """Returns for each address the functions that were inlined there, innermost first."""
    places = {address: [CodeLocation(hex(address))] for address in addresses}
    tool: str | Path | None = shutil.which("addr2line")
    if bench.type.flash and "armgcc_dir" in bench.settings:
        tool = bench.settings["armgcc_dir"] / "bin/arm-none-eabi-addr2line"
    if tool and places:
        with suppress(BenchFault):
            output = run_to_end([tool, "-apifC", "-e", elf, *map(hex, places)], 120)[1]
            inlined: list[CodeLocation] = []
            for address, function, file, line in _FRAME.findall(output):
                if address:
                    inlined = places[int(address, 16)] = []
                inlined.append(
                    CodeLocation(short_name(function), file, int(line.replace("?", "0")))
                )
    return {address: _with_lambdas_named(inlined) for address, inlined in places.items()}


def _with_lambdas_named(inlined: list[CodeLocation]) -> list[CodeLocation]:
    """Names each inlined lambda, which shows only as `operator()`, for the function around it."""
    named = []
    for at, place in enumerate(inlined):
        outer = [each for each in inlined[at:] if each.function != "operator"]
        owners = [each for each in outer if each.file == place.file] or outer or [place]
        named.append(replace(place, function=owners[0].function))
    return named


def kernel_addresses(bench: Bench, elf: Path, operator: str, registered: int) -> list[int]:
    """Returns where an operator's kernel begins, given the function that is registered for it."""
    functions = _functions(bench, elf)
    # The table's own entries only unpack the arguments.
    if "hil::call_kernel<" not in functions.get(registered, ""):
        return [registered]
    listed = listed_kernels()[operator]
    return _taking(functions, f"{listed.namespace}::{listed.function}", "KernelRuntimeContext")


def delegate_addresses(bench: Bench, elf: Path) -> list[int]:
    """Returns the address of each backend's `execute`."""
    return _taking(_functions(bench, elf), r"\S*::execute", "BackendExecutionContext")


def _functions(bench: Bench, elf: Path) -> dict[int, str]:
    nm = bench.setting("armgcc_dir") / "bin/arm-none-eabi-nm"
    symbols = run_to_end([nm, "-C", elf], 120)[1].replace("(anonymous namespace)::", "")
    found = re.findall(r"^(\w+) [TtWw] (.*)", symbols, re.MULTILINE)
    return {int(address, 16) & ~1: name for address, name in found}


def _taking(functions: dict[int, str], name: str, first_parameter: str) -> list[int]:
    # What follows the parameters would mark a lambda, or a part that the compiler split off.
    whole = re.compile(rf"{name}\(\S*{first_parameter}&[^()]*\)( const)?")
    return [address for address, function in functions.items() if whole.fullmatch(function)]


def short_name(function: str) -> str:
    """Strips a function's parameters and template arguments, which run to pages in kernels."""
    function = function.replace("(anonymous namespace)::", "")
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)", "", function)) != function:
        function = shorter
    return function.strip()[:160]
