"""The first half of the cmsis-nn flow's own layout: what its quantizer has to see.

The quantizer takes a convolution only if it is channels-last, and a pad is lowered for the layout
that its input has at that moment. So a copy in front of each pins the layout. Such a pin is no
kernel: `_layout_pass.py` removes them all after lowering, and copies where a kernel needs it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from harness._graphs import Editor, is_conversion, is_pointwise, shape, short_name_of

if TYPE_CHECKING:
    from torch.fx import GraphModule, Node

_PIN = "hil_layout_pin"
_CONVOLUTIONS = ("conv2d", "conv_transpose2d", "convolution")
_POOLS = ("max_pool2d", "max_pool2d_with_indices", "avg_pool2d", "adaptive_avg_pool2d")
_PADS = ("pad", "constant_pad_nd")
_KEEP_LAYOUT = (*_PADS, "batch_norm", "dropout", "feature_dropout", "detach")
_UPSAMPLES = ("upsample_nearest2d", "upsample_bilinear2d")
# PyTorch keeps the layout through these, and their Cortex-M kernels do not.
_CHANGE_LAYOUT = ("maximum", "minimum", "clone")


def is_window(node: Node) -> bool:
    """Whether it is a convolution or a pool, or a mean that the backend makes a pool of."""
    if (name := short_name_of(node)) != "mean":
        return name in (*_CONVOLUTIONS, *_POOLS)
    dims: Any = node.args[1] if len(node.args) > 1 else ()
    return len(shape(node.args[0])) == 4 and sorted(dim % 4 for dim in dims or ()) == [2, 3]


def is_better_contiguous(image: Node) -> bool:
    """Whether every reader of this input would need a copy if it were channels-last."""
    return bool(image.users) and not any(
        is_window(user) or _keeps_layout(user) or short_name_of(user) in (*_UPSAMPLES, "clone")
        for user in image.users
    )


def is_pin(node: Node) -> bool:
    return bool(node.meta.get("custom", {}).get(_PIN))


def mark_as_pin(copy: Node) -> None:
    """Marks a copy that only guides lowering, and is removed afterwards."""
    copy.meta["custom"] = {**copy.meta.get("custom", {}), _PIN: True}


def pin_layouts(
    module: GraphModule, inputs: set[Node], results: set[Node], *, everywhere: bool
) -> bool:
    """See `Backend.pin_layouts`."""
    editor, channels_last = Editor(module), set(inputs)
    for node in list(module.graph.nodes):
        images = [each for each in node.all_input_nodes if len(shape(each)) == 4]
        if not images:
            continue
        image, name = images[0], short_name_of(node)
        is_sure = image in inputs or (image in channels_last and 1 not in shape(image)[1:])
        if is_window(node) and image is node.args[0]:
            if name in _CONVOLUTIONS and not (everywhere or _lies_channels_last(node)):
                continue
            if not is_sure:
                _pin(editor, node, is_channels_last=True)
            channels_last.add(node)
        elif name in _PADS and everywhere:
            is_channels_last = image in channels_last or any(map(is_window, node.users))
            _pin(editor, node, is_channels_last=is_channels_last)
            channels_last |= {node} if is_channels_last else set()
        elif (_keeps_layout(node) or name in _UPSAMPLES) and channels_last.issuperset(images):
            channels_last.add(node)
    output = module.graph.output_node()
    for result in (each for each in output.all_input_nodes if each in results & channels_last):
        editor.visit(result)
        output.replace_input_with(result, _copy(editor, result, output, is_channels_last=False))
    return editor.finish()


def _pin(editor: Editor, reader: Node, *, is_channels_last: bool) -> None:
    editor.visit(reader)
    # In a model that came quantized, the backend looks for the dequantize right before its reader.
    if is_conversion(short_name_of(reader.args[0])):
        reader = reader.all_input_nodes[0]
    pin = _copy(editor, reader.all_input_nodes[0], reader, is_channels_last=is_channels_last)
    mark_as_pin(pin)
    reader.update_arg(0, pin)


def _copy(editor: Editor, image: Node, reader: Node, *, is_channels_last: bool) -> Node:
    import torch

    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    with editor.graph.inserting_before(reader):
        copy = editor.graph.call_function(
            torch.ops.aten.clone.default, (image,), {"memory_format": layout}
        )
    return editor.adopt(copy, image.meta["val"])


def _keeps_layout(node: Node) -> bool:
    name = short_name_of(node)
    is_elementwise = is_pointwise(node.target) or is_conversion(name)
    return (is_elementwise and name not in _CHANGE_LAYOUT) or name in _KEEP_LAYOUT


def _lies_channels_last(node: Node) -> bool:
    import torch

    return bool(node.meta["val"].is_contiguous(memory_format=torch.channels_last))
