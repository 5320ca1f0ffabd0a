"""The known bugs of ExecuTorch's exporter and of torchao, which any flow can meet."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from harness._graphs import returns_a_view, short_name, short_name_of, writes_its_argument
from harness.flows._bugs_of_portable_kernels import BUGS as OF_KERNELS
from harness.flows._known_bug import WRONG_VALUES, KnownBug, Scene, given_to, shape_of
from harness.flows._witness import (
    CHANNELS_LAST,
    CONTIGUOUS,
    Witness,
    as_module,
    catalogue,
    functional,
    image,
    nn,
    survey,
    torch,
)

if TYPE_CHECKING:
    from torch.fx import Node

_FOLDS_BATCH_NORM = "_fuse_(conv|linear)_bn_"


def _mixes_layouts(scene: Scene) -> bool:
    """Whether the kernel is given tensors in different dim orders.

    A convolution counts only if its weights decide the layout of its result, or if a dimension of
    size 1 hides that layout.
    """
    is_hidden = any(1 in each.shape[1:] for each in scene.results) and not scene.has_odd_layout
    if short_name(scene.kernel) == "convolution" and not is_hidden:
        return scene.operands[0].is_contiguous and not scene.operands[1].is_contiguous
    return scene.has_mixed_layouts


def _reads_folded_layer(scene: Scene) -> bool:
    """Whether a suspect is a second reader of the layer before a batch norm, or of its weights."""
    layers = (x.all_input_nodes[0] for x in scene.nodes if short_name_of(x) == "batch_norm")
    shared = [
        x for layer in layers for x in (layer, *layer.all_input_nodes[1:]) if len(x.users) > 1
    ]
    return any(reader in scene.suspects for each in shared for reader in each.users)


def _has_other_channels(norm: Node) -> bool:
    """Whether the norm's channels differ from the dimension of the weights that the fold scales."""
    layer = norm.all_input_nodes[0]
    is_grouped = "transpose" in short_name_of(layer) and "groups" in given_to(layer)
    return is_grouped or any(len(shape_of(norm)) != len(shape_of(x)) for x in layer.args[1:2])


def _writes_through_view(node: Node) -> bool:
    return writes_its_argument(node.target) and returns_a_view(node.all_input_nodes[0].target)


def _is_at_view_of_other_layout(scene: Scene) -> bool:
    shapes = {each.shape for each in scene.viewed if not each.is_contiguous}
    read = (shape_of(x) for each in scene.suspects for x in each.all_input_nodes)
    return bool(shapes.intersection(read) if scene.node else shapes)


def _padded(left: int) -> tuple[Any, ...]:
    return nn.ZeroPad1d((left, 1)), torch.randn(8)


def _folded(kind: str, shape: tuple[int, ...], is_shared: bool) -> tuple[Any, ...]:
    def forward(x: Any, layer: Any, norm: Any) -> Any:
        return norm(layer(x)), layer(-x) if is_shared else -x

    norm = (nn.BatchNorm2d if kind == "Conv2d" else nn.BatchNorm1d)(2, eps=1.0)
    return as_module(forward, getattr(nn, kind)(2, 2, 1), norm), torch.randn(shape)


def _uneven_norm() -> Any:
    norm = nn.BatchNorm1d(2)
    norm.running_var = torch.tensor([0.25, 4.0])
    return norm


BUGS = (
    KnownBug(
        "mixed-dim-orders",
        "the exporter gives a channels-last tensor and a contiguous one to a kernel that wants "
        "one dim order.",
        "refused",
        "aten::.*",
        "tensor_util",
        strikes=_mixes_layouts,
        witnesses=[
            Witness(
                "float",
                lambda layout: (torch.maximum, image(layout, 1, 2, 2, 2), torch.randn(1, 2, 2, 2)),
                CHANNELS_LAST,
                CONTIGUOUS,
                tests=[
                    *catalogue("float int8", "add-per-channel sub-per-channel mul-per-channel"),
                    *catalogue(
                        "float int8", "maximum-per-channel minimum-per-channel permute-nhwc"
                    ),
                    *catalogue("float int8", "hardswish-nhwc"),
                    *catalogue("float int8 neutron", "hardsigmoid-nhwc"),
                    *catalogue("float int8 cmsis-nn neutron", "div-per-channel"),
                    *catalogue("float int8 cmsis-nn", "amax-nhwc amin-nhwc prelu-nhwc slice-nhwc"),
                    *catalogue("float int8 cmsis-nn", "softmax-nhwc"),
                ],
            )
        ],
    ),
    KnownBug(
        "odd-dim-order",
        "the exporter gives a tensor a dim order that is neither contiguous nor channels-last, as "
        "it does for a size of one, and the kernel takes no other.",
        "refused",
        place="tensor_util|copy_ops_util|NeutronBackend",
        strikes=lambda scene: scene.has_odd_layout,
        witnesses=[
            Witness(
                "float",
                lambda size: (nn.Conv2d(2, size, 1), image(CHANNELS_LAST, 1, 2, size, 2)),
                1,
                2,
            )
        ],
    ),
    KnownBug(
        "view-of-channels-last",
        "a view or flatten of the channels-last tensor is made without moving its elements.",
        "mismatch",
        place="to_executorch",
        strikes=_is_at_view_of_other_layout,
        witnesses=[
            Witness(
                "float",
                lambda layout: (lambda x: x.relu().flatten(2).neg(), image(layout, 1, 2, 2, 2)),
                CHANNELS_LAST,
                CONTIGUOUS,
            )
        ],
    ),
    KnownBug(
        "negative-pad",
        "a negative pad is lowered. The portable kernel and LiteRT refuse it, "
        "and Cortex-M's pads wrongly.",
        f"refused|crash|bad memory access|{WRONG_VALUES}",
        "constant_pad_nd|pad",
        strikes=lambda scene: min((scene.arguments or scene.node.args)[1]) < 0,
        witnesses=[
            Witness("cmsis-nn", _padded, -1, 1, operator="cortex_m::pad"),
            Witness("neutron", _padded, -1, 1, operator="(?!aten::constant).*"),
            Witness("float", _padded, -1, 1, operator="aten::constant_pad_nd"),
        ],
    ),
    KnownBug(
        "batch-norm-with-second-reader",
        "torchao folds a batch norm into the layer before it, though something else reads that "
        "layer or its weights too.",
        "mismatch",
        place=_FOLDS_BATCH_NORM,
        strikes=_reads_folded_layer,
        witnesses=[
            Witness("int8", partial(_folded, "Linear", (2, 2)), True, False, "host", "linear"),
            Witness(
                "int8",
                partial(_folded, "Conv2d", (1, 2, 2, 2)),
                True,
                False,
                "host",
                tests=survey("cmsis-nn neutron", "densenet"),
            ),
        ],
    ),
    KnownBug(
        "batch-norm-without-affine",
        "torchao cannot fold a batch norm that has no weights into a linear layer.",
        "compiler error",
        place=r"utils.py:fold_bn_weights_into_linear_node \(TypeError",
        strikes=lambda scene: scene.suspects_any("batch_norm", lambda x: x.args[1] is None),
        witnesses=[
            Witness(
                "int8",
                lambda affine: (
                    nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2, affine=affine)),
                    torch.randn(2, 2),
                ),
                False,
                True,
                "compiler",
            )
        ],
    ),
    KnownBug(
        "batch-norm-of-other-channels",
        "torchao folds a batch norm into a grouped transposed convolution, or into a layer whose "
        "channels lie in another dimension, as if they matched.",
        "mismatch|compiler error",
        place=f"{_FOLDS_BATCH_NORM}|utils.py:fold_bn_weights|pass_base.py:_fx",
        strikes=lambda scene: scene.suspects_any("batch_norm", _has_other_channels),
        witnesses=[
            Witness(
                "int8",
                lambda batch: (
                    nn.Sequential(nn.Conv1d(2, 2, 1), _uneven_norm()),
                    torch.randn(*batch, 2, 2),
                ),
                (),
                (1,),
                "host",
            ),
            Witness(
                "int8",
                lambda groups: (
                    nn.Sequential(nn.ConvTranspose2d(4, 4, 1, groups=groups), nn.BatchNorm2d(4)),
                    torch.randn(1, 4, 2, 2),
                ),
                2,
                1,
                "compiler",
            ),
        ],
    ),
    KnownBug(
        "write-through-view",
        "quantization copies a view, so that an in-place operator no longer changes its base.",
        "mismatch",
        place="_convert_to_reference_decomposed_fx",
        strikes=lambda scene: any(map(_writes_through_view, scene.nodes)),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda inplace: (
                    lambda x, y: (z := x.maximum(y), functional.silu(z.select(-1, 0), inplace)),
                    torch.randn(4, 2),
                    torch.randn(4, 2),
                ),
                True,
                False,
                "host",
            )
        ],
    ),
    KnownBug(
        "masked-select-broadcast",
        "the output of masked_select is planned for its input, though the mask broadcasts it.",
        "refused",
        "aten::masked_select",
        strikes=lambda scene: scene.operands[0].shape != scene.operands[1].shape,
        witnesses=[
            Witness(
                "float",
                lambda shape: (torch.masked_select, torch.randn(10), torch.ones(shape).bool()),
                (10, 10),
                (10,),
            )
        ],
    ),
    KnownBug(
        "convolution-3d",
        "a 3-D convolution is lowered, and has no kernel.",
        "refused",
        "aten::convolution",
        strikes=lambda scene: len(scene.operands[0].shape) > 4,
        witnesses=[
            Witness(
                "float",
                lambda n: (getattr(nn, f"Conv{n}d")(1, 1, 1), torch.randn(1, 1, *[2] * n)),
                3,
                2,
                tests=["test_upstream[*-conv3d_*]", "test_upstream[*-convtranspose3d_*]"],
            )
        ],
    ),
    *OF_KERNELS,
)
