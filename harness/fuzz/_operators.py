"""The operators that graphs are made of. To add one, add it here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import combinations, permutations
from typing import Any

import torch

from harness._graphs import short_name
from harness._text import did_you_mean
from harness.errors import ModelFailure
from harness.fuzz._graph import (
    ANY,
    BITS,
    FINITE,
    FINITE_NUMBERS,
    FLOATS,
    INTEGERS,
    NUMBERS,
    Operator,
    Sizes,
)

# On both sides of the widths in which CMSIS-NN (2 and 4) and the NPU (8 and 16) work.
WIDTHS = (1, 2, 3, 4, 5, 7, 8, 8, 9, 15, 16, 17)

_SWITCH = (False, True)
_BIAS = (True, False, False)
_KERNELS = (1, 3, 3, 2, (1, 3), (3, 1), (2, 3), 5)
_STRIDES = (1, 2, 2, (2, 1), (1, 2), 3)
_PADDINGS = (0, 1, 1, (0, 1), (1, 0), 2)
_DILATIONS = (1, 1, 2, (1, 2))
_MODES = ("zeros",) * 12 + ("reflect", "replicate", "circular")
_ALPHAS = (1, 1, 1, 2, -0.5)
_NUMBERS = (2.0, 3, 0.25, -1.5)
_POOL: dict[str, Any] = {
    "kernel": (2, 3, 1, (1, 2), (3, 2)),
    "stride": (None, 1, 2, (2, 1)),
    "padding": _PADDINGS[:-1],
    "ceil_mode": _SWITCH,
}
_DTYPES = (
    *(torch.float32, torch.float32, torch.float16, torch.bfloat16),
    *(torch.int32, torch.int64, torch.int16, torch.int8, torch.uint8, torch.bool),
)
_COUNTS = (1, 2, 3, 8)
_CLAMPS = ("relu", "relu", "relu6", "hardtanh", "clamp")
_ACTIVATIONS = (*_CLAMPS, "hardswish", "hardsigmoid", "sigmoid", "tanh", "silu", "leaky_relu")
_AFTER_LAYER = (*_ACTIVATIONS, *["batch_norm"] * 7, "add", "max_pool2d", "mean", "flatten")
_CONVOLUTION: dict[str, Any] = {
    "ranks": (4,),
    "then": _AFTER_LAYER,
    "is_window": True,
    "kernel": _KERNELS,
    "stride": _STRIDES,
    "dilation": _DILATIONS,
    "bias": _BIAS,
    "memory_format": (None, None, torch.channels_last),
}
_STATISTICS = ("running_mean.normal_()", "running_var.uniform_(0.3, 3)")


def _dims(shape: Sizes) -> list[int]:
    return [-1, *range(len(shape)), *range(-len(shape), -1)]


def _dim_sets(shape: Sizes) -> list[Any]:
    pairs = list(combinations(range(len(shape)), 2))
    planes = [(2, 3), (2, 3), (-2, -1), (-1, -2)] if len(shape) == 4 else []
    return [*_dims(shape), *pairs, *planes, tuple(range(len(shape)))]


def _widths(shape: Sizes) -> list[int]:
    """Picks sizes that are often equal, where a mix-up gives wrong values and no error."""
    return [*WIDTHS, *shape[1:2] * 3, shape[-1]]


def _groups(shape: Sizes) -> list[int]:
    return [number for number in range(1, shape[1] + 1) if shape[1] % number == 0]


def _pads(shape: Sizes) -> list[tuple[int, ...]]:
    pads = [(1, 0), (1, 1), (0, 2), (-1, 1), (1, 1, 1, 1), (0, 1, 2, 0), (0, 1, 0, 1)]
    pads += [(2, 1, 0, 3), (1, 2, 2, 1, 0, 1)]
    pads += [(0, 0, 0, 0, 1, 2), (1, 0, 0, 2, 1, 1), (0, 1, 0, 0, 0, 0, 1, 0)]
    return [each for each in pads if len(each) <= 2 * len(shape)]


def _broadcast(shape: Sizes, _: Mapping[str, Any]) -> list[Sizes]:
    per_channel = tuple(size if dim == 1 else 1 for dim, size in enumerate(shape))
    return [*[shape] * 9, per_channel, per_channel, shape[-1:], (*shape[:-1], 1), (1,), ()]


def _joinable(shape: Sizes, arguments: Mapping[str, Any]) -> list[Sizes]:
    dim = arguments["dim"] % len(shape)
    return [(*shape[:dim], size, *shape[dim + 1 :]) for size in (shape[dim], shape[dim], 1, 3, 8)]


def _multipliable(shape: Sizes, _: Mapping[str, Any]) -> list[Sizes]:
    return [(*shape[:-2], shape[-1], size) for size in (*WIDTHS, *shape[-2:])]


def _along(shape: Sizes, dim: int, size: int) -> Sizes:
    return tuple(size if each == dim % len(shape) else own for each, own in enumerate(shape))


def _lists(*_: object) -> list[Sizes]:
    return [(count,) for count in _COUNTS]


def _index_shapes(*_: object) -> list[Sizes]:
    return [*_lists(), (2, 3), (1, 2)]


def _gathered(shape: Sizes, arguments: Mapping[str, Any]) -> list[Sizes]:
    smaller = tuple(max(1, size - 1) for size in shape)
    return [_along(each, arguments["dim"], n) for each in (shape, shape, smaller) for n in _COUNTS]


def _scattered(shape: Sizes, arguments: Mapping[str, Any]) -> list[Sizes]:
    """With one index along the dimension, no element is written twice, which has no order."""
    return [each for each in _gathered(shape, arguments) if each[arguments["dim"]] == 1]


def _sources(_: Sizes, index: Sizes, __: Mapping[str, Any]) -> list[Sizes]:
    return [index, index, tuple(size + 1 for size in index)]


def _put(shape: Sizes, index: Sizes, arguments: Mapping[str, Any]) -> list[Sizes]:
    """Where an index may come twice, the values are either summed or the same."""
    whole = [(*index, *shape[1:])] * 3 if arguments["accumulate"] or index == (1,) else []
    return [*whole, shape[1:], (1,)]


def _from_zero(shape: Sizes, arguments: Mapping[str, Any]) -> range:
    return range(shape[arguments.get("dim", 0)])


def _from_either_end(shape: Sizes, arguments: Mapping[str, Any]) -> range:
    size = shape[arguments.get("dim", 0)]
    return range(-size, size)


def _cast(x: object, dtype: torch.dtype) -> str:
    """A float that an integer cannot hold has no defined result."""
    if dtype.is_floating_point or dtype == torch.bool:
        return f"{x}.to({dtype})"
    return f"{x}.clamp({-100 if dtype.is_signed else 0}, 100).to({dtype})"


def _layer(name: str, layer: str, **rest: Any) -> Operator:
    return Operator(name, lambda x: f"nn.{layer}()", **rest)


def _function(name: str, weight: float, **rest: Any) -> Operator:
    def write(x: object, inplace: bool) -> str:
        return f"{x}.{name}_()" if inplace else f"torch.{name}({x})"

    rest = {"takes": NUMBERS, "inplace": (False, False, False, True), **rest}
    return Operator(name, write, weight=weight, **rest)


def _arithmetic(
    name: str, weight: float, takes: frozenset[str] = NUMBERS, **rest: Any
) -> list[Operator]:
    def write(x: object, y: object, inplace: bool) -> str:
        return f"{x}.{name}_({y})" if inplace else f"torch.{name}({x}, {y})"

    common: dict[str, Any] = {
        "then": _CLAMPS,
        "inplace": (False, False, False, True),
        "takes": takes,
    }
    return [
        Operator(name, write, weight=weight, beside=_broadcast, **common, **rest),
        Operator(
            f"{name}_number",
            lambda x, number, inplace: write(x, number, inplace),
            weight=weight / 4,
            also=[name],
            number=_NUMBERS,
            **common,
        ),
    ]


def _of_two(name: str, weight: float, takes: frozenset[str] = NUMBERS, **rest: Any) -> Operator:
    rest |= {"weight": weight, "takes": takes, "beside": _broadcast}
    return Operator(name, lambda x, y: f"torch.{name}({x}, {y})", **rest)


def _with_tensor_or_number(
    name: str, weight: float, takes: frozenset[str], numbers: Iterable[float], **rest: Any
) -> list[Operator]:
    def write(x: object, number: float) -> str:
        return f"torch.{name}({x}, {number})"

    one = Operator(f"{name}_number", write, weight=weight, takes=takes, also=[name], number=numbers)
    return [_of_two(name, weight, takes, **rest), one]


def _reduction(name: str, weight: float, dim: Any = _dim_sets, **rest: Any) -> Operator:
    rest = {"weight": weight, "takes": NUMBERS, "keepdim": _SWITCH, **rest}
    return Operator(name, lambda x, dim: f"{x}.{name}({dim})", dim=dim, **rest)


def _moving(name: str, write: Callable[..., str], **rest: Any) -> Operator:
    """An operator that only moves elements, and so takes any dtype."""
    return Operator(name, write, takes=ANY, **rest)


KEPT_ABOVE_ZERO = Operator("clamp_min", lambda x: f"{x}.clamp(min=0.5)", weight=0, also=["clamp"])
REMEMBER = Operator("copy", lambda x, y: f"{x}.copy_({y})", weight=0, is_write=True)

_ALL = [
    Operator(
        "conv2d",
        lambda x, filters, kernel: f"nn.Conv2d({x[1]}, {filters}, {kernel})",
        weight=7,
        also=["convolution"],
        filters=_widths,
        padding=(*_PADDINGS, "same"),
        padding_mode=_MODES,
        **_CONVOLUTION,
    ),
    Operator(
        "depthwise_conv2d",
        lambda x, times, kernel: f"nn.Conv2d({x[1]}, {x[1] * times}, {kernel}, groups={x[1]})",
        weight=4,
        also=["conv2d", "convolution"],
        times=(1, 1, 1, 2, 3),
        padding=(*_PADDINGS, "same"),
        **_CONVOLUTION,
    ),
    Operator(
        "grouped_conv2d",
        lambda x, groups, each, kernel: (
            f"nn.Conv2d({x[1]}, {groups * each}, {kernel}, groups={groups})"
        ),
        weight=4,
        also=["conv2d", "convolution"],
        groups=lambda shape: _groups(shape)[1:-1] or [1],
        each=(1, 2, 3, 4, 8),
        padding=_PADDINGS,
        **_CONVOLUTION,
    ),
    Operator(
        "conv_transpose2d",
        lambda x, filters, kernel: f"nn.ConvTranspose2d({x[1]}, {filters}, {kernel})",
        weight=3,
        also=["convolution", "transpose_conv2d"],
        filters=_widths,
        padding=_PADDINGS,
        output_padding=(0, 0, 1, (1, 0)),
        groups=lambda shape: [1, 1, *_groups(shape)],
        **_CONVOLUTION,
    ),
    Operator(
        "conv1d",
        lambda x, filters, kernel: f"nn.Conv1d({x[1]}, {filters}, {kernel})",
        ranks=(3,),
        weight=3,
        then=_AFTER_LAYER,
        also=["convolution"],
        filters=_widths,
        kernel=(1, 3, 2, 5),
        stride=(1, 2),
        padding=(0, 1, 2, "same"),
        dilation=(1, 2),
        groups=_groups,
        bias=_BIAS,
    ),
    Operator(
        "conv_transpose1d",
        lambda x, filters, kernel: f"nn.ConvTranspose1d({x[1]}, {filters}, {kernel})",
        ranks=(3,),
        weight=0.4,
        also=["convolution"],
        filters=_widths,
        kernel=(1, 3, 2),
        stride=(1, 2, 3),
        padding=(0, 1),
        output_padding=(0, 1),
        dilation=(1, 2),
        groups=_groups,
        bias=_BIAS,
    ),
    Operator(
        "linear",
        lambda x, features: f"nn.Linear({x[-1]}, {features})",
        ranks=(2, 2, 2, 1, 3, 3, 4),
        weight=8,
        then=(*_AFTER_LAYER, "linear", "softmax", "add"),
        also=["addmm", "mm"],
        features=_widths,
        bias=_BIAS,
    ),
    Operator(
        "addmm",
        lambda x, y, z: f"torch.addmm({z}, {x}, {y})",
        ranks=(2,),
        weight=0.7,
        beside=lambda shape, _: [(shape[1], shape[1]), (shape[1],)],
        alpha=_ALPHAS,
        beta=_ALPHAS,
    ),
    Operator(
        "mm",
        lambda x, y: f"torch.mm({x}, {y})",
        ranks=(2,),
        beside=_multipliable,
        takes=FINITE_NUMBERS,
    ),
    Operator(
        "bmm",
        lambda x, y: f"torch.bmm({x}, {y})",
        ranks=(3,),
        weight=2,
        beside=_multipliable,
        takes=FINITE_NUMBERS,
        also=["batch_matmul"],
    ),
    Operator(
        "matmul",
        lambda x, y: f"{x} @ {y}",
        ranks=(2, 3, 4),
        weight=1.5,
        beside=lambda shape, _: [*_multipliable(shape, {}), (shape[-1], 3), (shape[-1],)],
        also=["bmm", "batch_matmul", "mm"],
    ),
    Operator(
        "batch_norm",
        lambda x: f"nn.BatchNorm{max(1, len(x) - 2)}d({x[1]})",
        ranks=(2, 2, 3, 3, 4, 4, 5),
        then=(*_CLAMPS, "add"),
        also=["native_batch_norm_legit_no_training"],
        setup=_STATISTICS,
        eps=(1e-5, 0.1),
        affine=(True, True, False),
    ),
    Operator(
        "layer_norm",
        lambda x, last: f"nn.LayerNorm({list(x.shape[-last:])})",
        weight=0.5,
        also=["native_layer_norm"],
        last=(1, 1, 2, 3),
        eps=(1e-5, 0.1),
        elementwise_affine=(True, True, False),
        bias=_BIAS,
    ),
    Operator(
        "group_norm",
        lambda x, groups: f"nn.GroupNorm({groups}, {x[1]})",
        ranks=(2, 3, 4, 4),
        weight=0.3,
        also=["native_group_norm"],
        groups=_groups,
        eps=(1e-5, 0.1),
        affine=(True, False),
    ),
    Operator(
        "instance_norm",
        lambda x: f"nn.InstanceNorm{len(x) - 2}d({x[1]})",
        ranks=(3, 4, 4, 5),
        weight=0.4,
        also=["native_batch_norm_legit"],
        eps=(1e-5, 0.1),
        affine=_SWITCH,
        track_running_stats=(False, False, True),
    ),
    Operator("rms_norm", lambda x: f"nn.RMSNorm({x[-1]})", weight=0.2, eps=(None, 0.1)),
    Operator(
        "max_pool2d",
        lambda x, kernel: f"nn.MaxPool2d({kernel})",
        ranks=(4, 4, 4, 4, 3),
        weight=4,
        then=(*_CLAMPS, "conv2d", "flatten"),
        takes=FLOATS,
        also=["max_pool2d_with_indices"],
        is_window=True,
        dilation=_DILATIONS,
        **_POOL,
    ),
    Operator(
        "avg_pool2d",
        lambda x, kernel: f"nn.AvgPool2d({kernel})",
        ranks=(4, 4, 4, 4, 3),
        weight=4,
        then=("relu", "conv2d", "flatten"),
        is_window=True,
        count_include_pad=(True, False),
        divisor_override=(None, None, None, 2),
        **_POOL,
    ),
    Operator(
        "adaptive_avg_pool2d",
        lambda x, size: f"nn.AdaptiveAvgPool2d({size})",
        ranks=(4,),
        weight=1.5,
        then=("flatten", "conv2d", "mul"),
        also=["avg_pool2d", "mean"],
        is_window=True,
        is_static=True,
        size=(1, 1, 1, 2, (1, 2), (3, 2)),
    ),
    *(
        Operator(
            f"{kind.lower()}_pool1d",
            lambda x, kernel, kind=kind: f"nn.{kind}Pool1d({kernel})",
            ranks=(3, 3, 2),
            weight=0.6,
            kernel=(2, 3),
            stride=(None, 1),
            padding=(0, 1),
            ceil_mode=_SWITCH,
        )
        for kind in ("Max", "Avg")
    ),
    Operator(
        "upsample_nearest2d",
        lambda x, times: f"nn.Upsample(scale_factor={times})",
        ranks=(4,),
        weight=0.7,
        takes=FLOATS,
        times=(2, (1, 2), 1.5, 4, 0.5, 1.7),
    ),
    Operator(
        "upsample_bilinear2d",
        lambda x, times: f"nn.Upsample(scale_factor={times}, mode='bilinear')",
        ranks=(4,),
        weight=0.7,
        times=(2, (1, 2), 1.5, 4, 0.5, 1.7),
        align_corners=(None, True),
    ),
    Operator(
        "resize",
        lambda x, size: f"nn.functional.interpolate({x}, {size})",
        ranks=(4,),
        weight=0.4,
        also=["upsample_nearest2d", "upsample_bilinear2d", "upsample_bilinear2d_aa"],
        is_static=True,
        size=(4, (3, 7), (1, 5), 9),
        mode=("nearest", "bilinear", "bilinear"),
        antialias=_SWITCH,
    ),
    Operator(
        "grid_sample",
        lambda x, y: f"nn.functional.grid_sample({x}, {y}.clamp(-3, 3))",
        ranks=(4,),
        weight=0.15,
        beside=lambda shape, _: [(shape[0], 3, 2, 2), (shape[0], 1, 5, 2)],
        also=["grid_sampler_2d"],
        padding_mode=("zeros", "border", "reflection"),
        align_corners=(None, True),
    ),
    *_arithmetic("add", 5, alpha=_ALPHAS),
    *_arithmetic("sub", 2, alpha=_ALPHAS),
    *_arithmetic("mul", 3.5),
    *_arithmetic(
        "div", 1.5, FINITE_NUMBERS, positive="y", rounding_mode=(None,) * 5 + ("floor", "trunc")
    ),
    _of_two("maximum", 1.2),
    _of_two("minimum", 1.2),
    Operator(
        "rsub", lambda x, number: f"{number} - {x}", weight=0.4, takes=NUMBERS, number=_NUMBERS
    ),
    Operator(
        "pow", lambda x, power: f"{x} ** {power}", weight=0.3, takes=FINITE_NUMBERS, power=(2, 3, 1)
    ),
    Operator(
        "pow_tensor",
        lambda x, y: f"{x} ** {y}",
        weight=0.1,
        beside=_broadcast,
        positive="x",
        also=["pow"],
    ),
    Operator("pow_of_number", lambda x: f"1.5 ** {x}", weight=0.05, also=["pow"]),
    _of_two("atan2", 0.1, FINITE_NUMBERS, positive="y"),
    *(
        each
        for name in ("remainder", "fmod", "floor_divide")
        for each in _with_tensor_or_number(name, 0.1, FINITE_NUMBERS, (2, -3, 1.5), positive="y")
    ),
    *(
        each
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
        for each in _with_tensor_or_number(name, 0.04, NUMBERS, (0, 0.5, -2, 300))
    ),
    *(
        each
        for name in ("and", "or", "xor")
        for each in (
            *_with_tensor_or_number(f"bitwise_{name}", 0.04, BITS, (1, 6)),
            _of_two(f"logical_{name}", 0.04, ANY),
        )
    ),
    *(
        Operator(
            f"bitwise_{side}_shift",
            lambda x, bits, side=side: f"{x}.bitwise_{side}_shift({bits})",
            weight=0.04,
            takes=INTEGERS,
            bits=(1, 3),
        )
        for side in ("left", "right")
    ),
    _function("bitwise_not", 0.04, takes=BITS),
    _function("logical_not", 0.04, takes=ANY),
    Operator(
        "cast",
        _cast,
        weight=0.8,
        takes=FINITE_NUMBERS | BITS,
        also=["to", "to_dim_order"],
        dtype=_DTYPES,
    ),
    _moving(
        "where", lambda x, y: f"torch.where({x} > 0.1, {x}, {y})", weight=0.3, beside=_broadcast
    ),
    _moving(
        "masked_fill",
        lambda x, y, number: f"{x}.masked_fill({y} > 0, {number})",
        weight=0.2,
        beside=_broadcast,
        also=["where"],
        number=(0, 2, -1.5),
    ),
    Operator(
        "clamp_tensor",
        lambda x, y, z: f"{x}.clamp({y}, {z})",
        weight=0.15,
        beside=_broadcast,
        takes=NUMBERS,
        also=["clamp"],
    ),
    _layer("relu", "ReLU", weight=2, takes=NUMBERS, inplace=_SWITCH),
    _layer("relu6", "ReLU6", takes=FLOATS, also=["hardtanh"], inplace=_SWITCH),
    _layer(
        "hardtanh",
        "Hardtanh",
        takes=FLOATS,
        min_val=(-1.0, 0.0, 0.3),
        max_val=(1.0, 2.5),
        inplace=_SWITCH,
    ),
    _layer("hardswish", "Hardswish", inplace=_SWITCH),
    _layer("hardsigmoid", "Hardsigmoid", weight=0.5, inplace=_SWITCH),
    _layer(
        "leaky_relu",
        "LeakyReLU",
        weight=0.7,
        takes=FLOATS,
        negative_slope=(0.01, 0.3, 2.0),
        inplace=_SWITCH,
    ),
    _layer("silu", "SiLU", also=["activation"], inplace=_SWITCH),
    _layer("gelu", "GELU", also=["activation"], approximate=("none", "tanh")),
    _layer("elu", "ELU", weight=0.3, alpha=(1.0, 0.5), inplace=_SWITCH),
    _layer("softplus", "Softplus", weight=0.1, beta=(1.0, 2.0)),
    Operator("glu", lambda x, dim: f"nn.GLU({dim})", weight=0.15, is_static=True, dim=_dims),
    _layer("dropout", "Dropout", weight=0.5, inplace=_SWITCH),
    Operator(
        "prelu",
        lambda x, each: f"nn.PReLU({x[1] if each and len(x) > 1 else ''})",
        weight=0.7,
        each=_SWITCH,
    ),
    Operator(
        "clamp",
        lambda x, bounds, inplace: f"{x}.clamp{'_' if inplace else ''}{bounds}",
        bounds=((0, 6), (-1, 1), (0, None), (None, 0.5), (-0.3, None), (0.2, 1.5), (-2, -0.1)),
        takes=NUMBERS,
        inplace=(False, False, True),
    ),
    *(_function(name, 1.2, also=["activation"]) for name in ("sigmoid", "tanh")),
    *(_function(name, 0.5, also=["activation"], positive="x") for name in ("log", "sqrt", "rsqrt")),
    *(_function(n, 0.2, also=["activation"], positive="x") for n in ("log2", "log10", "log1p")),
    *(_function(name, 0.5) for name in ("abs", "neg", "exp")),
    *(_function(name, 0.15) for name in ("sin", "cos", "erf", "floor", "round", "sign")),
    *(_function(name, 0.05) for name in ("tan", "sinh", "cosh", "atan", "asinh", "expm1")),
    *(_function(name, 0.05) for name in ("ceil", "trunc")),
    *(
        Operator(name, lambda x, name=name: f"{x}.clamp(-0.9, 0.9).{name}()", weight=0.03)
        for name in ("asin", "acos", "atanh")
    ),
    Operator("acosh", lambda x: f"({x} + 1).acosh()", weight=0.03, positive="x"),
    Operator("logit", lambda x: f"{x}.logit(0.01)", weight=0.05),
    _function("reciprocal", 0.2, positive="x"),
    Operator("softmax", lambda x, dim: f"{x}.softmax({dim})", weight=3, takes=FLOATS, dim=_dims),
    Operator(
        "log_softmax", lambda x, dim: f"{x}.log_softmax({dim})", weight=0.5, takes=FLOATS, dim=_dims
    ),
    Operator("cumsum", lambda x, dim: f"{x}.cumsum({dim})", weight=0.2, takes=ANY, dim=_dims),
    _reduction("mean", 3),
    _reduction("sum", 0.8, takes=ANY),
    _reduction("amax", 0.5),
    _reduction("amin", 0.5),
    _reduction("var", 0.2, takes=FINITE, correction=(1, 0)),
    _reduction("prod", 0.1, _dims, takes=FINITE),
    _reduction("any", 0.1, takes=ANY),
    _reduction("argmax", 0.3, _dims),
    _reduction("argmin", 0.1, _dims),
    *(
        Operator(
            name,
            lambda x, dim, keep, part, name=name: f"{x}.{name}({dim}, {keep}).{part}",
            weight=0.15,
            takes=NUMBERS,
            dim=_dims,
            keep=_SWITCH,
            part=("values", "indices"),
        )
        for name in ("max", "min")
    ),
    Operator(
        "reduce_all",
        lambda x, how: f"{x}.{how}()",
        weight=0.2,
        takes=NUMBERS,
        how=("sum", "mean", "max", "min", "argmax"),
    ),
    # Which of two equal elements it takes is not defined, so its indices are left alone.
    Operator(
        "topk",
        lambda x, k, dim, largest: f"{x}.topk({k}, {dim}, {largest}).values",
        weight=0.15,
        takes=NUMBERS,
        is_static=True,
        k=(1, 2, 3),
        dim=_dims,
        largest=(True, False),
    ),
    _moving(
        "index",
        lambda x, y, dim: f"{x}[{':, ' * (dim % len(x))}{y}]",
        weight=0.5,
        beside=_index_shapes,
        indexes=_from_either_end,
        dim=_dims,
    ),
    _moving(
        "index_twice",
        lambda x, y, dim: f"{x}[{y}, {':, ' * (dim - 1)}{y}]",
        ranks=(2, 3, 4),
        weight=0.15,
        beside=_index_shapes,
        indexes=lambda shape, arguments: range(min(shape[0], shape[arguments["dim"]])),
        also=["index"],
        dim=lambda shape: range(1, len(shape)),
    ),
    _moving(
        "index_select",
        lambda x, y, dim: f"{x}.index_select({dim}, {y})",
        weight=0.3,
        beside=_lists,
        indexes=_from_zero,
        dim=_dims,
    ),
    _moving(
        "embedding",
        lambda x, y: f"torch.embedding({x}, {y})",
        ranks=(2,),
        weight=0.3,
        then=("linear", "layer_norm"),
        beside=_index_shapes,
        indexes=_from_zero,
    ),
    _moving(
        "gather",
        lambda x, y, dim: f"{x}.gather({dim}, {y})",
        weight=0.3,
        beside=_gathered,
        indexes=_from_zero,
        dim=_dims,
    ),
    *(
        Operator(
            name,
            lambda x, y, z, dim, name=name: f"{x}.{name}({dim}, {y}, {z})",
            weight=0.15,
            beside=beside,
            third=_sources,
            indexes=_from_zero,
            takes=NUMBERS,
            dim=_dims,
        )
        for name, beside in (("scatter", _scattered), ("scatter_add", _gathered))
    ),
    _moving(
        "scatter_number",
        lambda x, y, dim: f"{x}.scatter({dim}, {y}, 2)",
        weight=0.1,
        beside=_gathered,
        indexes=_from_zero,
        also=["scatter"],
        dim=_dims,
    ),
    Operator(
        "index_put",
        lambda x, y, z: f"{x}.index_put([{y}], {z})",
        weight=0.3,
        beside=_lists,
        third=_put,
        indexes=_from_either_end,
        takes=NUMBERS,
        accumulate=_SWITCH,
    ),
    _moving(
        "slice_scatter",
        lambda x, y, dim, start, step: f"{x}.slice_scatter({y}, {dim}, {start}, None, {step})",
        weight=0.15,
        beside=lambda s, a: [_along(s, a["dim"], len(range(s[a["dim"]])[a["start"] :: a["step"]]))],
        is_static=True,
        dim=_dims,
        start=(1, 0, -2),
        step=(1, 2),
    ),
    _moving(
        "cat",
        lambda x, y, dim: f"torch.cat([{x}, {y}], {dim})",
        weight=2.5,
        then=(*_CLAMPS, "conv2d"),
        beside=_joinable,
        dim=_dims,
    ),
    _moving(
        "cat_three",
        lambda x, y, z, dim: f"torch.cat([{x}, {y}, {z}], {dim})",
        weight=0.5,
        beside=_joinable,
        also=["cat"],
        dim=_dims,
    ),
    _moving("stack", lambda x, y, dim: f"torch.stack([{x}, {y}], {dim})", weight=0.3, dim=_dims),
    Operator(
        "pad",
        lambda x, pads: f"nn.functional.pad({x}, {pads})",
        weight=3,
        then=("conv2d", "depthwise_conv2d", "avg_pool2d", "max_pool2d"),
        takes=NUMBERS,
        also=["constant_pad_nd"],
        pads=_pads,
        value=(None, 0.5, -2.0),
        mode=("constant",) * 4 + ("reflect", "replicate"),
    ),
    _moving(
        "permute",
        lambda x, order: f"{x}.permute({order})",
        ranks=(2, 3, 4, 4, 5),
        weight=2,
        then=("linear", "flatten", "contiguous"),
        also=["transpose"],
        order=lambda shape: list(permutations(range(len(shape))))[::-1],
    ),
    _moving(
        "transpose",
        lambda x, one, other: f"{x}.transpose({one}, {other})",
        ranks=(2, 3, 4),
        weight=1.5,
        then=("linear", "bmm", "contiguous"),
        also=["permute"],
        one=lambda shape: range(len(shape)),
        other=_dims,
    ),
    _moving(
        "flatten",
        lambda x, start: f"{x}.flatten({start})",
        ranks=(2, 3, 4, 4, 5),
        weight=1.5,
        then=("linear", "linear", "softmax"),
        also=["view"],
        start=(1, 1, 1, 0, -2),
    ),
    _moving(
        "reshape",
        lambda x, sizes: f"{x}.reshape({sizes})",
        also=["view"],
        is_static=True,
        sizes=lambda s: [(-1,), (1, -1), (-1, s[-1]), (s[0], -1, 1, 1), (1, -1, 1, s[-1]), s[::-1]],
    ),
    _moving("unsqueeze", lambda x, dim: f"{x}.unsqueeze({dim})", ranks=(1, 2, 3, 4), dim=_dims),
    _moving("squeeze", lambda x, dim: f"{x}.squeeze({dim})", weight=0.5, is_static=True, dim=_dims),
    _moving(
        "slice",
        lambda x, dim, part: f"{x}[{':, ' * (dim % len(x))}{part}]",
        weight=1.5,
        dim=_dims,
        part=("1:", ":-1", ":2", "::2", "1:4", "-2:", ":8"),
    ),
    _moving(
        "select", lambda x, dim, at: f"{x}.select({dim}, {at})", weight=0.4, dim=_dims, at=(0, -1)
    ),
    _moving(
        "split",
        lambda x, dim, part: f"{x}.chunk(2, {dim})[{part}]",
        weight=0.7,
        also=["split_with_sizes", "chunk"],
        dim=_dims,
        is_static=True,
        part=(0, 1),
    ),
    _moving(
        "unbind",
        lambda x, dim: f"{x}.unbind({dim})[-1]",
        ranks=(2, 3, 4),
        weight=0.05,
        is_static=True,
        dim=_dims,
    ),
    _moving(
        "unfold",
        lambda x, dim, size, step: f"{x}.unfold({dim}, {size}, {step})",
        ranks=(1, 2, 3, 4),
        weight=0.1,
        dim=_dims,
        size=(2, 3),
        step=(1, 2),
    ),
    _moving(
        "diagonal",
        lambda x, offset, one: f"{x}.diagonal({offset}, {one}, -1)",
        ranks=(2, 3, 4),
        weight=0.1,
        is_static=True,
        offset=(0, 1, -1),
        one=lambda shape: range(len(shape) - 1),
    ),
    _moving("tril", lambda x: f"{x}.tril()", ranks=(2, 3, 4), weight=0.1, diagonal=(0, 1, -1)),
    _moving(
        "roll",
        lambda x, shift, dim: f"{x}.roll({shift}, {dim})",
        weight=0.1,
        is_static=True,
        shift=(1, -2, 9),
        dim=_dims,
    ),
    _moving("flip", lambda x, dim: f"{x}.flip({dim})", weight=0.2, dim=_dims),
    _moving("expand", lambda x: f"{x}.expand(2, {', '.join(['-1'] * len(x))})", weight=0.2),
    _moving("repeat", lambda x: f"{x}.repeat({'1, ' * (len(x) - 1)}2)", weight=0.2),
    _moving("pixel_shuffle", lambda x: "nn.PixelShuffle(2)", ranks=(4,), weight=0.3),
    _moving(
        "pixel_unshuffle", lambda x: "nn.PixelUnshuffle(2)", ranks=(4,), weight=0.1, is_static=True
    ),
    _moving("contiguous", lambda x: f"{x}.contiguous()", weight=0.5, also=["clone"]),
    _moving("clone", lambda x: f"{x}.clone()", weight=0.3),
    KEPT_ABOVE_ZERO,
    REMEMBER,
]
OPERATORS = {each.name: each for each in _ALL}
DRAWN = [each for each in _ALL if each.weight]


def bare_name(name: str) -> str:
    """Returns `add` for `cortex_m::quantized_add.out`, and for any other spelling of it."""
    return short_name(name).removeprefix("quantized_")


def operators_named(names: Iterable[str]) -> list[Operator]:
    """A name may be PyTorch's or a kernel's, such as `cortex_m::quantized_add.out`."""
    known = sorted({name for each in DRAWN for name in each.names})
    found: list[Operator] = []
    for given in names:
        name = bare_name(given)
        if name not in known:
            raise ModelFailure(
                f"Graphs are made with no operator {given!r}.", hint=did_you_mean(name, known)
            )
        found += [each for each in DRAWN if name in each.names]
    return found
