"""The known bugs that show in the Cortex-M kernels, and in CMSIS-NN below them."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from operator import ge
from typing import TYPE_CHECKING, Any

from harness._graphs import short_name_of
from harness.flows._known_bug import WRONG_VALUES, KnownBug
from harness.flows._witness import (
    CHANNELS_LAST,
    CONTIGUOUS,
    Witness,
    as_module,
    catalogue,
    image,
    nn,
    survey,
    torch,
)

if TYPE_CHECKING:
    pass

_NOT_RESIZING = "cortex_m::(?!(de)?quantize_per|minimum|maximum)"


def _of_fewer_rows(model: Callable[[], Any], **more: Any) -> Witness:
    def case(rows: int) -> tuple[Any, ...]:
        return model(), torch.randn(rows, 4)

    return Witness("cmsis-nn", case, 3, 5, is_compiled_for_twin=True, is_dynamic=True, **more)


def _of_layout(model: Callable[[], Any], operator: str, cases: str = "") -> Witness:
    def case(layout: str) -> tuple[Any, ...]:
        return model(), image(layout, 1, 2, 3, 4)

    tests = catalogue("cmsis-nn", cases)
    return Witness("cmsis-nn", case, CHANNELS_LAST, CONTIGUOUS, operator=operator, tests=tests)


def _of_minimum_and_maximum(
    inputs: Callable[[Any], tuple[Any, ...]], trigger: Any, twin: Any
) -> list[Witness]:
    def case(operator: str, value: Any) -> tuple[Any, ...]:
        return getattr(torch, operator), *inputs(value)

    return [
        Witness("cmsis-nn", partial(case, each), trigger, twin, operator=each)
        for each in ("minimum", "maximum")
    ]


BUGS = (
    KnownBug(
        "cortex-m-ignores-dim-order",
        "this kernel reads a channels-last tensor as if it were contiguous.",
        WRONG_VALUES,
        "cortex_m::(maximum|minimum|quantized_linear|softmax|transpose)",
        strikes=lambda scene: scene.has_other_layout,
        witnesses=[
            _of_layout(lambda: nn.Linear(4, 2), "quantized_linear", "linear-nhwc"),
            _of_layout(
                lambda: lambda x: x.maximum(x.neg()),
                "maximum",
                "maximum-nhwc maximum-per-channel",
            ),
            _of_layout(
                lambda: lambda x: x.minimum(x.neg()),
                "minimum",
                "minimum-nhwc minimum-per-channel",
            ),
            _of_layout(lambda: nn.Softmax(-1), "softmax"),
            _of_layout(
                lambda: lambda x: x.permute(0, 3, 1, 2),
                "transpose",
                "permute-nhwc",
            ),
        ],
    ),
    KnownBug(
        "operands-in-two-layouts",
        "this kernel is given a channels-last operand and a contiguous one, and pairs their "
        "elements as they lie in memory.",
        WRONG_VALUES,
        "cortex_m::quantized_(add|mul|div)",
        strikes=lambda scene: scene.has_mixed_layouts,
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda layout: (
                    as_module(torch.mul, nn.Parameter(torch.randn(1, 2, 2, 2))),
                    image(layout, 1, 2, 2, 2),
                ),
                CHANNELS_LAST,
                CONTIGUOUS,
            )
        ],
    ),
    KnownBug(
        "transpose-identity",
        "CMSIS-NN's arm_transpose_s8 transposes a matrix whatever the permutation is.",
        "mismatch",
        "cortex_m::transpose",
        strikes=lambda scene: scene.arguments[1] == [0, 1],
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda order: (lambda x: x.permute(order), torch.randn(2, 3)),
                (0, 1),
                (1, 0),
                tests=["test_upstream[cmsis-nn-permute_identity]"],
            )
        ],
    ),
    KnownBug(
        "transpose-rank-5",
        "the Cortex-M backend lowers a permutation of more dimensions than its kernel takes.",
        "refused",
        "cortex_m::transpose",
        strikes=lambda scene: len(scene.operands[0].shape) > 4,
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda rank: (lambda x: x.transpose(0, -1), torch.randn([2] * rank)),
                5,
                4,
                tests=[
                    "test_upstream[cmsis-nn-permute_different_shapes]",
                    "test_upstream[cmsis-nn-transpose_different_shapes]",
                    *survey("cmsis-nn", "shufflenet-v2 espcn"),
                ],
            )
        ],
    ),
    KnownBug(
        "transposed-convolution-stride",
        "CMSIS-NN's arm_transpose_conv_s8 drops a whole stride of rows at the top, even where the "
        "padding is less than that, and leaves the last rows unwritten.",
        WRONG_VALUES,
        "cortex_m::quantized_transpose_conv2d",
        strikes=lambda scene: set(scene.arguments[3]) != {1},
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda stride: (
                    nn.ConvTranspose2d(2, 2, 4, (stride, 2), 1),
                    image(CHANNELS_LAST, 1, 2, 3, 3),
                ),
                2,
                1,
                tests=[
                    *catalogue(
                        "cmsis-nn",
                        "conv_transpose2d-nchw conv_transpose2d-nhwc conv_transpose2d-after-conv",
                    ),
                    *survey("cmsis-nn", "dcgan"),
                ],
            )
        ],
    ),
    KnownBug(
        "minimum-rank-5",
        "the kernels of minimum and maximum compute only the first four dimensions.",
        WRONG_VALUES,
        "cortex_m::(maximum|minimum)",
        strikes=lambda scene: len(scene.results[0].shape) > 4,
        witnesses=[*_of_minimum_and_maximum(lambda rank: tuple(torch.randn(2, *[2] * rank)), 5, 4)],
    ),
    KnownBug(
        "minimum-per-plane",
        "CMSIS-NN's minimum and maximum skip elements of an operand whose last two sizes are one.",
        WRONG_VALUES,
        "cortex_m::(maximum|minimum)",
        strikes=lambda scene: any(
            each.shape[-2:] == (1, 1) and max(each.shape) > 1 for each in scene.operands
        ),
        witnesses=[
            *_of_minimum_and_maximum(
                lambda plane: (
                    torch.linspace(-1, 1, 24).view(2, 4, 3),
                    torch.tensor([-0.5, 0.5]).view(2, 1, 1).repeat(1, *plane),
                ),
                (1, 1),
                (4, 3),
            )
        ],
    ),
    KnownBug(
        "softmax-over-channels",
        "a softmax over the channels of an image of one pixel is lowered to a kernel that takes "
        "only the last dimension.",
        "refused",
        "cortex_m::softmax",
        strikes=lambda scene: scene.arguments[1] in (1, -3) and len(scene.operands[0].shape) == 4,
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda shape: (
                    nn.Sequential(nn.AdaptiveAvgPool2d(1), getattr(nn, shape)(), nn.Softmax(1)),
                    image(CHANNELS_LAST, 1, 3, 2, 2),
                ),
                "Identity",
                "Flatten",
            )
        ],
    ),
    KnownBug(
        "depthwise-padding-overrun",
        "CMSIS-NN's arm_depthwise_conv_s8_opt clears a row of its scratch buffer for each row of "
        "padding, even if the filter has fewer.",
        f"bad memory access|crash|{WRONG_VALUES}",
        "cortex_m::quantized_depthwise_conv2d",
        strikes=lambda scene: scene.arguments[4][0] > scene.operands[1].shape[1],
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda rows: (
                    nn.Conv2d(4, 4, (1, 3), groups=4, padding=(rows, 2)),
                    image(CHANNELS_LAST, 1, 4, 2, 2),
                ),
                2,
                1,
            )
        ],
    ),
    KnownBug(
        "window-of-contiguous",
        "a convolution or pool is lowered to a kernel that wants channels-last, though the "
        "operator before it gives a contiguous tensor.",
        "refused",
        "cortex_m::quantized_.*(conv|pool)2d",
        strikes=lambda scene: scene.operands[0].is_contiguous and short_name_of(scene.node.args[0]),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda first: (
                    nn.Sequential(getattr(nn, first)(1, 1), nn.Conv2d(2, 1, 1)),
                    image(CHANNELS_LAST, 1, 2, 2, 1),
                ),
                "Linear",
                "Identity",
            )
        ],
    ),
    KnownBug(
        "transposed-convolution-overrun",
        "CMSIS-NN's arm_transpose_conv_s8 writes a stride of rows for each row of its input, even "
        "where the padding leaves no room for them.",
        f"bad memory access|crash|{WRONG_VALUES}",
        "cortex_m::quantized_transpose_conv2d",
        strikes=lambda scene: (
            scene.arguments[4][0] > scene.operands[1].shape[1] - scene.arguments[3][0]
        ),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda rows: (
                    nn.ConvTranspose2d(1, 5, 1, padding=(rows, 1)),
                    torch.randn(1, 1, 4, 8),
                ),
                1,
                0,
                options={"layout": "channels-last"},
            )
        ],
    ),
    KnownBug(
        "transposed-convolution-wide",
        "for over 16 input channels CMSIS-NN makes a convolution of a transposed one, which is "
        "wrong if the padding is not less than the filter.",
        f"bad memory access|crash|{WRONG_VALUES}",
        "cortex_m::quantized_transpose_conv2d",
        strikes=lambda scene: (
            scene.operands[0].shape[1] > 16
            and any(map(ge, scene.arguments[4], scene.operands[1].shape[1:3]))
        ),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda columns: (
                    nn.ConvTranspose2d(17, 1, (3, 1), padding=(1, columns)),
                    image(CHANNELS_LAST, 1, 17, 1, 4),
                ),
                1,
                0,
            )
        ],
    ),
    KnownBug(
        "quantize-overflows",
        "quantize_per_tensor converts to int32 before it saturates, so that a value of over 2^31 "
        "steps can get the wrong sign.",
        "mismatch",
        "cortex_m::quantize_per_tensor",
        strikes=lambda scene: (abs(scene.values_read[0]) / scene.arguments[1] > 2**31 - 256).any(),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda size: (lambda x: x + x, torch.tensor([size, -size, 5.0])),
                1e30,
                2.0,
                is_compiled_for_twin=True,
            )
        ],
    ),
    KnownBug(
        "output-not-resized",
        "most Cortex-M kernels do not resize their output, so that it keeps its largest shape when "
        "a dynamic input is smaller.",
        f"bad memory access|crash|refused|{WRONG_VALUES}",
        strikes=lambda scene: any(re.match(_NOT_RESIZING, each) for each in scene.resized),
        witnesses=[
            _of_fewer_rows(lambda: lambda x: x + x, operator="quantized_add"),
            _of_fewer_rows(lambda: lambda x: x.t(), operator="transpose"),
            _of_fewer_rows(lambda: nn.Softmax(-1), operator="softmax"),
            _of_fewer_rows(lambda: nn.Linear(4, 3)),
        ],
    ),
)
