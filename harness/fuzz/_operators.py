"""The operators that graphs are made of. To add one, add it here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import combinations, permutations
from typing import Any

from harness._graphs import short_name
from harness._text import did_you_mean
from harness.errors import ModelFailure
from harness.fuzz._graph import Operator, Sizes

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


def _layer(name: str, layer: str, **rest: Any) -> Operator:
    return Operator(name, lambda x: f"nn.{layer}()", **rest)


def _function(name: str, weight: float, **rest: Any) -> Operator:
    def write(x: object, inplace: bool) -> str:
        return f"{x}.{name}_()" if inplace else f"torch.{name}({x})"

    return Operator(name, write, weight=weight, inplace=(False, False, False, True), **rest)


def _arithmetic(name: str, weight: float, **rest: Any) -> list[Operator]:
    def write(x: object, y: object, inplace: bool) -> str:
        return f"{x}.{name}_({y})" if inplace else f"torch.{name}({x}, {y})"

    common: dict[str, Any] = {"then": _CLAMPS, "inplace": (False, False, False, True)}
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


def _of_two(name: str, weight: float) -> Operator:
    return Operator(name, lambda x, y: f"torch.{name}({x}, {y})", weight=weight, beside=_broadcast)


def _reduction(name: str, weight: float, dim: Any = _dim_sets) -> Operator:
    return Operator(
        name, lambda x, dim: f"{x}.{name}({dim})", weight=weight, dim=dim, keepdim=_SWITCH
    )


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
    Operator("mm", lambda x, y: f"torch.mm({x}, {y})", ranks=(2,), beside=_multipliable),
    Operator(
        "bmm",
        lambda x, y: f"torch.bmm({x}, {y})",
        ranks=(3,),
        weight=2,
        beside=_multipliable,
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
        ranks=(2, 3, 4),
        then=(*_CLAMPS, "add"),
        also=["native_batch_norm_legit_no_training"],
        setup=_STATISTICS,
        eps=(1e-5, 0.1),
        affine=(True, True, False),
    ),
    Operator("layer_norm", lambda x: f"nn.LayerNorm({x[-1]})", weight=0.5, bias=_BIAS),
    Operator(
        "group_norm",
        lambda x, groups: f"nn.GroupNorm({groups}, {x[1]})",
        ranks=(3, 4),
        weight=0.2,
        groups=_groups,
    ),
    Operator(
        "max_pool2d",
        lambda x, kernel: f"nn.MaxPool2d({kernel})",
        ranks=(4, 4, 4, 4, 3),
        weight=4,
        then=(*_CLAMPS, "conv2d", "flatten"),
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
        times=(2, (1, 2), 1.5, 4),
    ),
    Operator(
        "upsample_bilinear2d",
        lambda x, times: f"nn.Upsample(scale_factor={times}, mode='bilinear')",
        ranks=(4,),
        weight=0.7,
        times=(2, (1, 2), 1.5, 4),
        align_corners=(None, True),
    ),
    *_arithmetic("add", 5, alpha=_ALPHAS),
    *_arithmetic("sub", 2, alpha=_ALPHAS),
    *_arithmetic("mul", 3.5),
    *_arithmetic("div", 1.5, positive="y", rounding_mode=(None,) * 5 + ("floor", "trunc")),
    _of_two("maximum", 1.2),
    _of_two("minimum", 1.2),
    Operator("rsub", lambda x, number: f"{number} - {x}", weight=0.4, number=_NUMBERS),
    Operator("pow", lambda x, power: f"{x} ** {power}", weight=0.3, power=(2, 3)),
    Operator("where", lambda x, y: f"torch.where({x} > 0.1, {x}, {y})", weight=0.3),
    _layer("relu", "ReLU", weight=2, inplace=_SWITCH),
    _layer("relu6", "ReLU6", also=["hardtanh"], inplace=_SWITCH),
    _layer("hardtanh", "Hardtanh", min_val=(-1.0, 0.0, 0.3), max_val=(1.0, 2.5), inplace=_SWITCH),
    _layer("hardswish", "Hardswish", inplace=_SWITCH),
    _layer("hardsigmoid", "Hardsigmoid", weight=0.5, inplace=_SWITCH),
    _layer("leaky_relu", "LeakyReLU", weight=0.7, negative_slope=(0.01, 0.3, 2.0), inplace=_SWITCH),
    _layer("silu", "SiLU", also=["activation"], inplace=_SWITCH),
    _layer("gelu", "GELU", also=["activation"], approximate=("none", "tanh")),
    _layer("elu", "ELU", weight=0.3, alpha=(1.0, 0.5), inplace=_SWITCH),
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
        inplace=(False, False, True),
    ),
    *(_function(name, 1.2, also=["activation"]) for name in ("sigmoid", "tanh")),
    *(_function(name, 0.5, also=["activation"], positive="x") for name in ("log", "sqrt", "rsqrt")),
    *(_function(n, 0.2, also=["activation"], positive="x") for n in ("log2", "log10", "log1p")),
    *(_function(name, 0.5) for name in ("abs", "neg", "exp")),
    *(_function(name, 0.15) for name in ("sin", "cos", "erf", "floor", "round", "sign")),
    _function("reciprocal", 0.2, positive="x"),
    Operator("softmax", lambda x, dim: f"{x}.softmax({dim})", weight=3, dim=_dims),
    Operator("log_softmax", lambda x, dim: f"{x}.log_softmax({dim})", weight=0.5, dim=_dims),
    Operator("cumsum", lambda x, dim: f"{x}.cumsum({dim})", weight=0.2, dim=_dims),
    _reduction("mean", 3),
    _reduction("sum", 0.8),
    _reduction("amax", 0.5),
    _reduction("amin", 0.5),
    _reduction("var", 0.2),
    _reduction("argmax", 0.3, _dims),
    Operator(
        "cat",
        lambda x, y, dim: f"torch.cat([{x}, {y}], {dim})",
        weight=2.5,
        then=(*_CLAMPS, "conv2d"),
        beside=_joinable,
        dim=_dims,
    ),
    Operator(
        "cat_three",
        lambda x, y, z, dim: f"torch.cat([{x}, {y}, {z}], {dim})",
        weight=0.5,
        beside=_joinable,
        also=["cat"],
        dim=_dims,
    ),
    Operator("stack", lambda x, y, dim: f"torch.stack([{x}, {y}], {dim})", weight=0.3, dim=_dims),
    Operator(
        "pad",
        lambda x, pads: f"nn.functional.pad({x}, {pads})",
        weight=3,
        then=("conv2d", "depthwise_conv2d", "avg_pool2d", "max_pool2d"),
        also=["constant_pad_nd"],
        pads=_pads,
        value=(None, 0.5, -2.0),
        mode=("constant",) * 4 + ("reflect", "replicate"),
    ),
    Operator(
        "permute",
        lambda x, order: f"{x}.permute({order})",
        ranks=(2, 3, 4, 4, 5),
        weight=2,
        then=("linear", "flatten", "contiguous"),
        also=["transpose"],
        order=lambda shape: list(permutations(range(len(shape))))[::-1],
    ),
    Operator(
        "transpose",
        lambda x, one, other: f"{x}.transpose({one}, {other})",
        ranks=(2, 3, 4),
        weight=1.5,
        then=("linear", "bmm", "contiguous"),
        also=["permute"],
        one=lambda shape: range(len(shape)),
        other=_dims,
    ),
    Operator(
        "flatten",
        lambda x, start: f"{x}.flatten({start})",
        ranks=(2, 3, 4, 4, 5),
        weight=1.5,
        then=("linear", "linear", "softmax"),
        also=["view"],
        start=(1, 1, 1, 0, -2),
    ),
    Operator(
        "reshape",
        lambda x, sizes: f"{x}.reshape({sizes})",
        also=["view"],
        sizes=lambda s: [(-1,), (1, -1), (-1, s[-1]), (s[0], -1, 1, 1), (1, -1, 1, s[-1]), s[::-1]],
    ),
    Operator("unsqueeze", lambda x, dim: f"{x}.unsqueeze({dim})", ranks=(1, 2, 3, 4), dim=_dims),
    Operator("squeeze", lambda x, dim: f"{x}.squeeze({dim})", weight=0.5, dim=_dims),
    Operator(
        "slice",
        lambda x, dim, part: f"{x}[{':, ' * (dim % len(x))}{part}]",
        weight=1.5,
        dim=_dims,
        part=("1:", ":-1", ":2", "::2", "1:4", "-2:", ":8"),
    ),
    Operator(
        "select", lambda x, dim, at: f"{x}.select({dim}, {at})", weight=0.4, dim=_dims, at=(0, -1)
    ),
    Operator(
        "split",
        lambda x, dim, part: f"{x}.chunk(2, {dim})[{part}]",
        weight=0.7,
        also=["split_with_sizes", "chunk"],
        dim=_dims,
        part=(0, 1),
    ),
    Operator("flip", lambda x, dim: f"{x}.flip({dim})", weight=0.2, dim=_dims),
    Operator("expand", lambda x: f"{x}.expand(2, {', '.join(['-1'] * len(x))})", weight=0.2),
    Operator("repeat", lambda x: f"{x}.repeat({'1, ' * (len(x) - 1)}2)", weight=0.2),
    Operator("pixel_shuffle", lambda x: "nn.PixelShuffle(2)", ranks=(4,), weight=0.3),
    Operator("contiguous", lambda x: f"{x}.contiguous()", weight=0.5, also=["clone"]),
    Operator("clone", lambda x: f"{x}.clone()", weight=0.3),
    KEPT_ABOVE_ZERO,
    REMEMBER,
]
OPERATORS = {each.name: each for each in _ALL}


def operators_named(names: Iterable[str]) -> list[Operator]:
    """A name may be PyTorch's or a kernel's, such as `cortex_m::quantized_add.out`."""
    known = sorted({name for each in _ALL if each.weight for name in each.names})
    found: list[Operator] = []
    for given in names:
        name = short_name(given).removeprefix("quantized_")
        if name not in known:
            raise ModelFailure(
                f"Graphs are made with no operator {given!r}.", hint=did_you_mean(name, known)
            )
        found += [each for each in _ALL if each.weight and name in each.names]
    return found
