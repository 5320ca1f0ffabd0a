"""Which layout each input gets: the one that the user asked for, or else the flow's own choice."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch.fx import GraphModule, Node

from harness import flows
from harness._graphs import flatten, shape
from harness.program.compiler._source import (
    CHANNELS_LAST,
    Source,
    cloned,
    flat,
    layout_of,
    refilled,
)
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
    source: Source, method: str, module: GraphModule, *, is_adapted: bool
) -> Layouts:
    """Where the choice is the flow's, its backend may add to the graph."""
    flow, backend, example = source.flow, source.flow.backend, source.examples[method]
    asked, why = flow.options["layout"], backend.why_channels_last(module, flow.options)
    placeholders = module.graph.find_nodes(op="placeholder")
    given = zip(placeholders, flat(example), strict=True)
    images = {node: value for node, value in given if _is_image(value)}
    chooses = bool(why) and not asked and not source.keeps_layout
    chosen = dict.fromkeys(images, asked or ("channels-last" if chooses else _AS_GIVEN))
    # A lowering of the user's own would leave the backend's pins in the program.
    is_own = chooses and flow.lower is None and flow.recipe is None
    if is_own := is_own and not _is_channels_last(list(images.values())):
        chosen |= dict.fromkeys(filter(backend.is_better_contiguous, images), _AS_GIVEN)
    layouts = Layouts([chosen.get(node, _AS_GIVEN) for node in placeholders])
    if chooses and layouts.change(example):
        remark = f"The flow exported this model channels-last, because {why}."
        layouts = replace(layouts, remark=remark)
    elif asked == "contiguous" and why:
        remark = f'Without layout="contiguous" the flow would choose channels-last, because {why}.'
        layouts = replace(layouts, remark=remark)
    adapts = bool(why) and (is_adapted or flows.CHANNELS_LAST in flow.adaptations)
    if not (is_own or adapts):
        return layouts
    laid_out = layouts.applied_to(example)
    inputs = {
        node
        for node, value in zip(placeholders, flat(laid_out), strict=True)
        if chosen.get(node) == "channels-last" or (node in images and layout_of(value))
    }
    results = _returned_contiguous(source, method, laid_out, module)
    has_pins = backend.pin_layouts(module, inputs, results, everywhere=adapts or bool(images))
    is_adaptation = has_pins and adapts and not (is_own and images)
    return replace(layouts, is_own_choice=True, has_pins=has_pins, is_adaptation=is_adaptation)


def _returned_contiguous(
    source: Source, method: str, sample: Sample, module: GraphModule
) -> set[Node]:
    """The images that the model itself makes contiguous when it is given channels-last ones.

    Export has dropped such a `.contiguous()`, since for the user's own example it did nothing.
    """
    nodes = flatten(module.graph.output_node().args)[0]
    if not any(len(shape(node)) == len(CHANNELS_LAST) for node in nodes):
        return set()
    if not any(_is_image(each) and layout_of(each) for each in flat(sample)):
        return set()
    sample = cloned(sample)
    with suppress(Exception), torch.no_grad():  # A view of the user's may need the usual layout.
        values = flatten(source.fresh(method)(*sample, **sample.kwargs))[0]
        return {
            node
            for node, value in zip(nodes, values, strict=True)
            if _is_image(value) and not value.is_contiguous(memory_format=torch.channels_last)
        }
    return set()


def _is_image(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.ndim == len(CHANNELS_LAST)


def _is_channels_last(images: Sequence[torch.Tensor]) -> bool:
    """Whether the user gave them so. With one channel or one pixel, an image is in both layouts."""
    may_be = all(each.is_contiguous(memory_format=torch.channels_last) for each in images)
    return may_be and any(map(layout_of, images))


def _strides(sample: Sample) -> list[tuple[int, ...]]:
    return [value.stride() for value in flat(sample) if is_tensor(value)]
