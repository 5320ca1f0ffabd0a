"""Which layout each input gets: the one that the user asked for, or else the flow's own choice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.fx import GraphModule

from harness import flows
from harness.program.compiler._source import CHANNELS_LAST, Source, flat, layout_of, refilled
from harness.program.pte import is_tensor, to_torch
from harness.program.samples import Sample

_AS_GIVEN = "as given"


@dataclass(frozen=True)
class Layouts:
    inputs: Sequence[str]
    """For each input, flat: "channels-last", "contiguous" or "as given"."""
    is_own_choice: bool = False
    """Whether the flow answers for the layouts, and not the user."""
    has_pins: bool = False
    """Whether the backend changed the graph for them."""
    is_adaptation: bool = False
    """Whether it would not have done so without `adapt`."""
    remark: str = ""

    def applied_to(self, sample: Sample) -> Sample:
        return refilled(
            sample,
            [
                value
                if layout == _AS_GIVEN
                else to_torch(value, CHANNELS_LAST if layout == "channels-last" else None)
                for value, layout in zip(flat(sample), self.inputs, strict=True)
            ],
        )

    def change(self, sample: Sample) -> bool:
        """Whether the graph must be exported again."""
        return self.has_pins or _strides(self.applied_to(sample)) != _strides(sample)


def choose_layouts(
    source: Source, example: Sample, module: GraphModule, *, is_adapted: bool
) -> Layouts:
    """Where the choice is the flow's, its backend may add to the graph."""
    flow, backend, values = source.flow, source.flow.backend, flat(example)
    asked, why = flow.options["layout"], backend.why_channels_last(module, flow.options)
    placeholders = module.graph.find_nodes(op="placeholder")
    images = {
        node: value
        for node, value in zip(placeholders, values, strict=True)
        if is_tensor(value) and value.ndim == len(CHANNELS_LAST)
    }
    wants_own = bool(why) and not asked and not source.keeps_layout
    is_own = wants_own and not _is_channels_last(list(images.values()))
    chosen = dict.fromkeys(images, asked or ("channels-last" if wants_own else _AS_GIVEN))
    # A lowering of the user's own would leave our pins in the program.
    is_own = is_own and flow.lower is None and flow.recipe is None
    adapts = bool(why) and (is_adapted or flows.CHANNELS_LAST in flow.adaptations)
    if is_own:
        chosen |= dict.fromkeys(filter(backend.is_better_contiguous, images), _AS_GIVEN)
    channels_last = {
        node
        for node, layout in chosen.items()
        if layout == "channels-last" or (layout == _AS_GIVEN and layout_of(images[node]))
    }
    everywhere = adapts or bool(images)
    has_pins = (is_own or adapts) and backend.pin_layouts(
        module, channels_last, everywhere=everywhere
    )
    is_adaptation = has_pins and adapts and not (is_own and images)
    layouts = Layouts([chosen.get(node, _AS_GIVEN) for node in placeholders])
    remark = ""
    if wants_own and layouts.change(example):
        remark = f"The flow exported this model channels-last, because {why}."
    elif asked == "contiguous" and why:
        remark = f'Without layout="contiguous" the flow would choose channels-last, because {why}.'
    return Layouts(layouts.inputs, is_own or adapts, has_pins, is_adaptation, remark)


def _is_channels_last(images: Sequence[torch.Tensor]) -> bool:
    """Whether the user gave them so. With one channel or one pixel, an image is in both layouts."""
    may_be = all(each.is_contiguous(memory_format=torch.channels_last) for each in images)
    return may_be and any(map(layout_of, images))


def _strides(sample: Sample) -> list[tuple[int, ...]]:
    return [value.stride() for value in flat(sample) if is_tensor(value)]
