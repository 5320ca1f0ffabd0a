"""The known bugs of ExecuTorch's exporter and portable kernels, which any flow can meet."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from harness._graphs import returns_a_view, short_name, short_name_of, writes_its_argument
from harness.flows._known_bug import KnownBug, Scene, given_to, shape_of
from harness.flows._witness import (
    CHANNELS_LAST,
    CONTIGUOUS,
    Witness,
    as_module,
    catalogue,
    functional,
    image,
    nn,
    torch,
)

if TYPE_CHECKING:
    from torch.fx import Node

WRONG_VALUES = "mismatch|unrepeatable"
_FOLDS_BATCH_NORM = "_fuse_(conv|linear)_bn_"


def _has_flat_group(scene: Scene) -> bool:
    """Whether some values that share a mean lie close together, for their size."""
    groups = scene.values_read[0].astype(float).reshape(math.prod(scene.results[1].shape), -1)
    return bool((groups.var(1) < 0.1 * groups.mean(1) ** 2).any())


def _broadcasts(scene: Scene) -> bool:
    shapes = {each.shape for each in scene.operands}
    pairs = (zip(each[::-1], scene.results[0].shape[::-1], strict=False) for each in shapes)
    return len(shapes) > 1 and all(size in (1, full) for each in pairs for size, full in each)


def _mixes_layouts(scene: Scene) -> bool:
    """Whether the kernel is given tensors in different dim orders.

    A convolution counts only if a dimension of size 1 hides the layout of its result.
    """
    is_hidden = any(1 in each.shape[1:] for each in scene.results) and not scene.has_odd_layout
    return scene.has_mixed_layouts and (short_name(scene.kernel) != "convolution" or is_hidden)


def _has_argument_not_taken(scene: Scene) -> bool:
    kernel = short_name(scene.kernel)
    if kernel in ("gather", "scatter"):
        may_be_negative = short_name_of(scene.node) == "take_along_dim"
        return may_be_negative or scene.operands[1].dtype != "int64"
    if kernel == "log_softmax":
        return scene.results[0].dtype == "float64"
    # These are a bool as arange's start, an FFT that is not one-sided, and a non-blocking copy.
    return any(each is (kernel != "fft_r2c") for each in scene.arguments) or (
        kernel == "arange" and any(each is False for each in scene.arguments)
    )


def _follows_shared_layer(norm: Node) -> bool:
    layer = norm.all_input_nodes[0]
    return any(len(each.users) > 1 for each in (layer, *layer.all_input_nodes[1:]))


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


def _of_layout(model: Callable[[], Any], operator: str, **more: Any) -> Witness:
    def case(layout: str) -> tuple[Any, ...]:
        return model(), image(layout, 1, 2, 3, 4)

    return Witness("float", case, CHANNELS_LAST, CONTIGUOUS, operator=operator, **more)


def _of_long_sum(model: Callable[[], Any], shape: tuple[int, ...], operator: str) -> Witness:
    def case(dtype: str) -> tuple[Any, ...]:
        module = made if isinstance(made := model(), nn.Module) else as_module(made)
        for parameter in module.parameters():
            nn.init.ones_(parameter)
        return module.to(getattr(torch, dtype)), torch.rand(shape).to(getattr(torch, dtype))

    return Witness("float", case, "bfloat16", "float32", operator=operator)


def _padded(left: int) -> tuple[Any, ...]:
    return nn.ZeroPad1d((left, 1)), torch.randn(8)


def _uneven_norm() -> Any:
    norm = nn.BatchNorm1d(2)
    norm.running_var = torch.tensor([0.25, 4.0])
    return norm


def _indices(dtype: str) -> Any:
    return torch.tensor([2, 0], dtype=getattr(torch, dtype))


def _pooled(x: Any, backward: bool) -> Any:
    y, indices = functional.max_pool2d(x, 2, return_indices=True)
    window = [2, 2], [2, 2], [0, 0], [1, 1], False
    gradient = torch.ops.aten.max_pool2d_with_indices_backward
    return gradient(y, x, *window, indices) if backward else y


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
                    *catalogue("cmsis-nn", "amax-after-conv amin-after-conv prelu-after-conv"),
                    *catalogue("cmsis-nn", "slice-after-conv softmax-after-conv"),
                    "test_upstream[cmsis-nn-conv2d_padding_modes]",
                ],
            )
        ],
    ),
    KnownBug(
        "odd-dim-order",
        "the exporter gives a tensor a dim order that is neither contiguous nor channels-last, as "
        "it does for a size of one, and the kernel or a later pass takes no other.",
        "refused|compiler error",
        place="tensor_util|copy_ops_util|NeutronBackend|dim_order_utils.py:get_memory_format",
        strikes=lambda scene: scene.has_odd_layout if scene.kernel else 1 in shape_of(scene.node),
        witnesses=[
            Witness(
                "float",
                lambda size: (nn.Conv2d(2, size, 1), image(CHANNELS_LAST, 1, 2, size, 2)),
                1,
                2,
            ),
            Witness(
                "float",
                lambda size: (
                    nn.Sequential(nn.Conv2d(2, size, 1), as_module(torch.clone)),
                    image(CHANNELS_LAST, 1, 2, size, 2),
                ),
                1,
                2,
                "compiler",
            ),
        ],
    ),
    KnownBug(
        "portable-refuses-channels-last",
        "this kernel takes only contiguous tensors, and the exporter gives it a channels-last one.",
        "refused",
        "native_batch_norm_legit_no_training|full_like",
        strikes=lambda scene: scene.has_other_layout,
        witnesses=[
            _of_layout(lambda: nn.BatchNorm2d(2), "native_batch_norm_legit_no_training"),
            _of_layout(lambda: torch.ones_like, "full_like"),
        ],
    ),
    KnownBug(
        "portable-ignores-dim-order",
        "this kernel reads a channels-last tensor as if it were contiguous.",
        WRONG_VALUES,
        "aten::(constant_pad_nd|cat|copy|native_layer_norm|nonzero|flip|_log_softmax|unsqueeze_copy)",
        strikes=lambda scene: scene.has_other_layout,
        witnesses=[
            _of_layout(
                lambda: lambda x: torch.cat([x, x], 1),
                "cat",
                tests=[
                    *catalogue("float int8 cmsis-nn", "cat-nhwc cat-width-nhwc"),
                    *catalogue("cmsis-nn", "cat-after-conv"),
                ],
            ),
            _of_layout(
                lambda: nn.ZeroPad2d(1),
                "constant_pad_nd",
                fixed_in="1.6",
                tests=catalogue("float int8", "pad-nhwc"),
            ),
            _of_layout(lambda: lambda x: torch.zeros(x.shape).copy_(x), "copy"),
            _of_layout(lambda: nn.LayerNorm(4), "native_layer_norm", is_of_host_kernel=True),
            Witness(
                "float",
                lambda shape: (torch.nonzero, torch.randn(shape).relu()),
                (3, 4),
                (12,),
                operator="nonzero",
            ),
            _of_layout(lambda: lambda x: x.flip(1), "flip"),
            _of_layout(lambda: nn.LogSoftmax(1), "log_softmax", is_of_host_kernel=True),
            _of_layout(lambda: lambda x: x.unsqueeze(0), "unsqueeze"),
        ],
    ),
    KnownBug(
        "broadcast-ignores-dim-order",
        "the portable kernels broadcast a channels-last tensor as if it were contiguous.",
        WRONG_VALUES,
        "aten::(?!convolution|native_|cat).*",
        strikes=lambda scene: scene.has_other_layout and _broadcasts(scene),
        witnesses=[
            Witness(
                "float",
                lambda layout: (torch.mul, image(layout, 1, 2, 2, 2), image(layout, 1, 2, 2, 1)),
                CHANNELS_LAST,
                CONTIGUOUS,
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
                tests=["test_flattening_the_plane_of_a_convolution[cmsis-nn]"],
            )
        ],
    ),
    KnownBug(
        "quantize-infinity",
        "quantize_per_tensor does not saturate an infinity, or a value of over 2^63 steps.",
        "mismatch",
        "quantized_decomposed::quantize_per_tensor",
        strikes=lambda scene: (
            abs(scene.values_read[0]) >= 2**63 * (scene.arguments[1] or 1)
        ).any(),
        witnesses=[
            Witness(
                "int8",
                lambda divisor: (
                    torch.div,
                    torch.tensor([1.0, -1.0, 2.0, -2.0]),
                    torch.tensor([divisor, divisor, 3.0, -3.0]),
                ),
                0.001,
                1.0,
                tests=["test_a_divisor_that_rounds_to_zero[int8]"],
            )
        ],
    ),
    KnownBug(
        "variance-cancels",
        "this kernel takes the variance as a difference of two large sums in float32, and loses "
        "digits where the values lie close together.",
        "mismatch",
        "aten::native_(layer|group)_norm",
        strikes=_has_flat_group,
        witnesses=[
            Witness(
                "float",
                lambda second: (nn.LayerNorm(2), torch.tensor([[3.0, second], [-1.0, 2.0]])),
                3.01,
                -1.0,
                operator="native_layer_norm",
            ),
            Witness(
                "float",
                lambda second: (nn.GroupNorm(1, 2), torch.tensor([[3.0, second], [-1.0, 2.0]])),
                3.01,
                -1.0,
                operator="native_group_norm",
            ),
        ],
    ),
    KnownBug(
        "sums-in-half-precision",
        "this kernel keeps its running sum in float16 or bfloat16, where PyTorch's is in float32.",
        "mismatch",
        "aten::(convolution|addmm|mm|bmm|avg_pool2d)",
        strikes=lambda scene: scene.results[0].dtype in ("float16", "bfloat16"),
        witnesses=[
            _of_long_sum(lambda: nn.AvgPool2d(32), (1, 2, 32, 32), "avg_pool2d"),
            _of_long_sum(lambda: nn.Conv2d(1, 1, 32), (1, 1, 32, 32), "convolution"),
            _of_long_sum(lambda: nn.Linear(1024, 2), (1, 1024), "addmm"),
            _of_long_sum(lambda: lambda x: x @ x.mT, (1, 1024), "mm"),
            _of_long_sum(lambda: lambda x: x @ x.mT, (2, 1, 1024), "bmm"),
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
        strikes=lambda scene: scene.suspects_any("batch_norm", _follows_shared_layer),
        witnesses=[
            Witness(
                "int8",
                lambda shares: (
                    as_module(
                        lambda x, layer, norm: (norm(y := layer(x)), y if shares else x),
                        nn.Conv2d(2, 2, 1),
                        nn.BatchNorm2d(2, eps=1.0),
                    ),
                    torch.randn(1, 2, 2, 2),
                ),
                True,
                False,
                "host",
            )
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
            ),
            Witness(
                "int8",
                lambda inplace: (
                    lambda x, y: (z := x + y, functional.silu(z.view(-1), inplace)),
                    *torch.randn(2, 4, 2),
                ),
                True,
                False,
                "host",
            ),
        ],
    ),
    KnownBug(
        "dimension-of-scalar",
        "this kernel does not take dimension 0 of a tensor that has none, as PyTorch does.",
        "crash|refused",
        "aten::(sum|cumsum|unfold_copy)",
        strikes=lambda scene: scene.operands[0].shape == (),
        witnesses=[
            Witness(
                "float",
                lambda shape: (lambda x: x.cumsum(0), torch.randn(shape)),
                (),
                (1,),
                operator="cumsum",
            ),
            Witness(
                "float",
                lambda shape: (lambda x: x.sum(0), torch.randn(shape)),
                (),
                (1,),
                operator="sum",
                is_of_host_kernel=True,
            ),
            Witness(
                "float",
                lambda shape: (lambda x: x.unfold(0, 1, 1), torch.randn(shape)),
                (),
                (1,),
                operator="unfold",
            ),
        ],
    ),
    KnownBug(
        "no-elements",
        "for a tensor with no elements, this kernel aborts or leaves its output unwritten.",
        f"crash|{WRONG_VALUES}",
        "aten::(mm|amin)",
        strikes=lambda scene: any(0 in each.shape for each in scene.tensors),
        witnesses=[
            Witness(
                "float",
                lambda size: (lambda x: x.amin(0), torch.randn(2, size, 2)),
                0,
                1,
                operator="amin",
            ),
            Witness(
                "float",
                lambda size: (torch.mm, torch.randn(2, size), torch.randn(size, 2)),
                0,
                1,
                operator="mm",
                is_of_host_kernel=True,
            ),
        ],
    ),
    KnownBug(
        "argument-not-taken",
        "this kernel refuses an argument or a dtype that PyTorch takes and the exporter lets by.",
        "refused",
        "arange|fft_r2c|to_dim_order|log_softmax|gather|scatter",
        "op_|copy_ops_util|index_util",
        strikes=_has_argument_not_taken,
        witnesses=[
            Witness(
                "float",
                lambda dtype: (lambda x, at: x.gather(0, at), torch.randn(4), _indices(dtype)),
                "int32",
                "int64",
                operator="gather",
            ),
            Witness(
                "float",
                lambda dtype: (lambda x, at: x.scatter(0, at, -x), torch.randn(4), _indices(dtype)),
                "int32",
                "int64",
                operator="scatter",
            ),
            Witness(
                "float",
                lambda dtype: (nn.LogSoftmax(0), torch.randn(4, dtype=getattr(torch, dtype))),
                "float64",
                "float32",
                operator="log_softmax",
                is_of_host_kernel=True,
            ),
            Witness(
                "float",
                lambda start: (lambda x: x + torch.arange(start, 5), torch.randn(4)),
                True,
                1,
                operator="arange",
            ),
            Witness(
                "float",
                lambda onesided: (
                    lambda x: x.stft(4, onesided=onesided, return_complex=True),
                    torch.randn(8),
                ),
                False,
                True,
                operator="fft_r2c",
                is_of_host_kernel=True,
            ),
            Witness(
                "float",
                lambda non_blocking: (
                    lambda x: x.to(torch.int32, non_blocking),
                    4 * torch.randn(4),
                ),
                True,
                False,
                operator="to_dim_order",
            ),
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
        "narrow-negative-dim",
        "narrow_copy does not count a negative dimension from the end.",
        "crash",
        "aten::narrow_copy",
        strikes=lambda scene: scene.arguments[1] < 0,
        witnesses=[
            Witness(
                "float", lambda dim: (lambda x: x.narrow_copy(dim, 1, 2), torch.randn(2, 4)), -1, 1
            )
        ],
    ),
    KnownBug(
        "pool-gradient-not-cleared",
        "the gradient of a max pool is added to an output that nothing has cleared.",
        WRONG_VALUES,
        "aten::max_pool2d_with_indices_backward",
        strikes=lambda scene: scene.kernel,  # Every call has the bug.
        witnesses=[
            Witness(
                "float",
                lambda backward: (lambda x: _pooled(x, backward), torch.randn(1, 1, 4, 4)),
                True,
                False,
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
)
