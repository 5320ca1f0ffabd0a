"""The known bugs of ExecuTorch's portable, optimized and quantized kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from harness._graphs import short_name, short_name_of
from harness.flows._known_bug import WRONG_VALUES, KnownBug, Scene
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
    pass


def _has_flat_group(scene: Scene) -> bool:
    """Whether some values that share a mean lie close together, for their size."""
    groups = scene.values_read[0].astype(float).reshape(math.prod(scene.results[1].shape), -1)
    return bool((groups.var(1) < 0.1 * groups.mean(1) ** 2).any())


def _broadcasts(scene: Scene) -> bool:
    shapes = {each.shape for each in scene.operands}
    pairs = (zip(each[::-1], scene.results[0].shape[::-1], strict=False) for each in shapes)
    return len(shapes) > 1 and all(size in (1, full) for each in pairs for size, full in each)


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


def _divides_integers_of_two_signs(scene: Scene) -> bool:
    dividend, divisor = scene.values_read[0], scene.arguments[1] or scene.values_read[1]
    return "int" in scene.results[0].dtype and bool(((dividend < 0) != (divisor < 0)).any())


def _of_layout(model: Callable[[], Any], operator: str, **more: Any) -> Witness:
    def case(layout: str) -> tuple[Any, ...]:
        return model(), image(layout, 1, 2, 3, 4)

    return Witness("float", case, CHANNELS_LAST, CONTIGUOUS, operator=operator, **more)


def _of_long_sum(
    model: Callable[[], Any], shape: tuple[int, ...], operator: str, **more: Any
) -> Witness:
    def case(dtype: str) -> tuple[Any, ...]:
        module = made if isinstance(made := model(), nn.Module) else as_module(made)
        for parameter in module.parameters():
            nn.init.ones_(parameter)
        return module.to(getattr(torch, dtype)), torch.rand(shape).to(getattr(torch, dtype))

    return Witness("float", case, "bfloat16", "float32", operator=operator, **more)


def _normalized(dtype: str) -> tuple[Any, ...]:
    return nn.LayerNorm(8).to(getattr(torch, dtype)), torch.randn(2, 8).to(getattr(torch, dtype))


def _indices(dtype: str) -> Any:
    return torch.tensor([2, 0], dtype=getattr(torch, dtype))


def _pooled(x: Any, backward: bool) -> Any:
    y, indices = functional.max_pool2d(x, 2, return_indices=True)
    window = [2, 2], [2, 2], [0, 0], [1, 1], False
    gradient = torch.ops.aten.max_pool2d_with_indices_backward
    return gradient(y, x, *window, indices) if backward else y


BUGS = (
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
                ],
            ),
            _of_layout(
                lambda: nn.ZeroPad2d(1),
                "constant_pad_nd",
                fixed_in="1.6",
                tests=catalogue("float int8", "pad-nhwc"),
            ),
            _of_layout(lambda: lambda x: torch.zeros(x.shape).copy_(x), "copy"),
            _of_layout(lambda: nn.LayerNorm(4), "native_layer_norm", runtime="host"),
            Witness(
                "float",
                lambda shape: (torch.nonzero, torch.randn(shape).relu()),
                (3, 4),
                (12,),
                operator="nonzero",
            ),
            _of_layout(lambda: lambda x: x.flip(1), "flip"),
            _of_layout(lambda: nn.LogSoftmax(1), "log_softmax", runtime="host"),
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
        "native_(layer|group)_norm|native_batch_norm_legit",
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
            Witness(
                "float",
                lambda second: (nn.InstanceNorm1d(2), torch.tensor([[[3.0, second], [-1.0, 2.0]]])),
                3.01,
                -1.0,
                operator="native_batch_norm_legit",
            ),
        ],
    ),
    KnownBug(
        "layer-norm-of-doubles",
        "the layer norm of float64 is computed in float32.",
        "mismatch",
        "aten::native_layer_norm",
        strikes=lambda scene: scene.results[0].dtype == "float64",
        witnesses=[Witness("float", _normalized, "float64", "float32")],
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
            _of_long_sum(lambda: lambda x: x @ x.mT, (1, 1024), "mm", runtime="cortex-m"),
            _of_long_sum(lambda: lambda x: x @ x.mT, (2, 1, 1024), "bmm", runtime="cortex-m"),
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
                runtime="host",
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
                runtime="host",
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
                runtime="host",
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
                runtime="host",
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
        "integer-remainder",
        "the remainder of integers takes the sign of the dividend, where PyTorch's takes the "
        "divisor's.",
        "mismatch",
        "aten::remainder",
        strikes=_divides_integers_of_two_signs,
        witnesses=[
            Witness(
                "float", lambda divisor: (lambda x: x.remainder(divisor), torch.arange(8)), -3, 3
            )
        ],
    ),
    KnownBug(
        "max-pool-drops-nan",
        "a max pool passes over a NaN that is not the first of its window, where PyTorch "
        "returns it.",
        "mismatch",
        "aten::max_pool2d_with_indices",
        strikes=lambda scene: (scene.values_read[0] != scene.values_read[0]).any(),
        witnesses=[
            Witness(
                "float",
                lambda last: (nn.MaxPool2d(2), torch.tensor([[[[1.0, 2.0], [3.0, last]]]])),
                math.nan,
                0.0,
            )
        ],
    ),
)
