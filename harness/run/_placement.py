"""Where a program's weights lie while it runs, and whether the core caches the pools."""

from __future__ import annotations

from dataclasses import dataclass

from harness._text import did_you_mean, find_name
from harness.device import Device
from harness.errors import BenchFault, ModelFailure
from harness.image import Image
from harness.lab import BoardType
from harness.program import Program
from harness.run._recovery import NotToBeRetried

WEIGHTS = ("sram", "flash")
# A multiple of the sectors of NOR flash, so that image and program never share one.
_ERASE_BYTES = 64 << 10


@dataclass(frozen=True)
class MemoryPlacement:
    weights: str = "sram"
    cached_pools: bool = False

    @staticmethod
    def on(board: BoardType, weights: str, cached_pools: bool) -> MemoryPlacement:
        known = find_name(str(weights), WEIGHTS)
        if known is None:
            hint = did_you_mean(str(weights), WEIGHTS)
            raise BenchFault(f"Weights cannot be placed in {weights!r}.", hint=hint)
        if known == "flash" and board.flash is None:
            raise BenchFault(
                f"The {board.name} board has no flash for the weights.",
                hint="Leave out --weights flash, or use a board that has one, such as qemu-m33.",
            )
        if cached_pools and not board.data_cache:
            raise BenchFault(
                f"The {board.name} board has no data cache to put in front of its pools.",
                hint="Leave the pools uncached.",
            )
        return MemoryPlacement(known, cached_pools)

    def describe(self, board: BoardType) -> str:
        """The default keeps the board's own words, under which baselines hold their counts."""
        if self == MemoryPlacement():
            return board.placement
        weights = "flash" if self.weights == "flash" else "SRAM"
        return f"weights in {weights}, pools {'cached' if self.cached_pools else 'uncached'}"

    def require_match(self, program: Program) -> None:
        """On silicon, each of these gives wrong numbers and no error."""
        fetches = _npu_fetches_weights(program)
        if fetches and self.cached_pools:
            raise ModelFailure(
                f"{program.name} runs on the NPU, which cannot see what the core has cached.",
                hint="Leave the pools uncached.",
            )
        if self.weights == "flash" and not all(fetches):
            raise ModelFailure(
                f"{program.name} has the NPU read its weights in place, which it cannot in flash.",
                hint="Compile it with fetch_constants_to_sram=True, or use --weights sram.",
            )
        if self.weights == "sram" and any(fetches):
            raise ModelFailure(
                f"{program.name} was compiled with fetch_constants_to_sram, for weights in flash.",
                hint="Run it with --weights flash, or compile it without that option.",
            )


def product_placement(board: BoardType, program: Program) -> MemoryPlacement:
    """CPU code keeps its weights in flash and its data cached. An NPU sees no cache."""
    if _npu_fetches_weights(program):
        return MemoryPlacement("flash" if all(_npu_fetches_weights(program)) else "sram")
    return MemoryPlacement("flash" if board.flash else "sram", board.data_cache)


def require_fetching_backend(device: Device, program: Program) -> None:
    if any(_npu_fetches_weights(program)) and device.greeting.facts.get("npu_weights") != "flash":
        raise NotToBeRetried(
            f"{program.name} has the NPU fetch its weights from flash, and the Neutron backend in "
            f"{device.bench.setting(device.bench.runtime_setting)} gives it no scratch for that.",
            hint="Build the backend with EXTERNAL_MEM defined, or use --weights sram.",
        )


def flash_room(board: BoardType, image: Image) -> int:
    """The bytes that an image leaves for a program."""
    assert board.flash
    free = board.flash.start + board.flash.size - image.address - len(image.content)
    return free // _ERASE_BYTES * _ERASE_BYTES


def flash_address(board: BoardType, program: Program) -> int:
    """At the far end from the image, so that neither moves when the other changes."""
    assert board.flash
    return (board.flash.start + board.flash.size - len(program.pte)) // _ERASE_BYTES * _ERASE_BYTES


def _npu_fetches_weights(program: Program) -> list[bool]:
    """An answer for each call of the NPU."""
    return [
        each.compile_specs.get("fetch_constants_to_sram") == b"True"
        for method in program.methods
        for each in method.instructions
        if each.engine == "npu"
    ]
