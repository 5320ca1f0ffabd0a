"""The known bugs of the quantizer and the passes of ExecuTorch's Cortex-M backend."""

from __future__ import annotations

import re
from functools import partial
from typing import TYPE_CHECKING, Any

from harness._graphs import short_name_of, writes_its_argument
from harness.flows._bugs_of_cortex_m_kernels import BUGS as OF_KERNELS
from harness.flows._known_bug import KnownBug, Scene, given_to, reached_from, shape_of
from harness.flows._witness import (
    CHANNELS_LAST,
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

_ERROR = "compiler error"
_FUSES = ("add", "sub", "linear", "conv2d", "conv_transpose2d")
_CLAMPS = ("relu", "relu6", "hardtanh", "clamp", "hardsigmoid")
_COMPARISONS = ("gt", "ge", "lt", "le", "eq", "ne")
_SHARE_SCALES = {"cat", "stack", "maximum", "minimum", "where"}
_FUNCTIONS = "div sigmoid tanh silu gelu log log2 log10 log1p sqrt rsqrt exp sin cos softmax"
_WRONG_TYPE = r"operators.py:quantized_activation_meta|_ops.py:__call__ \(RuntimeError"
_LEFT_ON_INTEGERS = "FoldAndAnnotateQParamsPass"


def _is_in_place_without_quantization(node: Node) -> bool:
    is_state = getattr(node.args[0], "op", "") in ("placeholder", "get_attr")
    return writes_its_argument(node.target) and (is_state or isinstance(node.args[1], int | float))


def _is_to_fuse(node: Node) -> bool:
    """Whether the quantizer will fuse this clamp with the layer before it.

    It fuses only operators that follow each other directly, with no other reader between them.
    """
    if short_name_of(node) not in _CLAMPS or list(node.prev.users) != [node]:
        return False
    is_folded = short_name_of(node.prev) == "batch_norm"
    return short_name_of(node.prev.args[0] if is_folded else node.prev) in _FUSES


def _has_wider_quantization(node: Node) -> bool:
    """Whether a fused clamp's quantized range is wider than the clamp's bounds.

    That happens when the range must include zero, or is shared with another tensor.
    """
    if not _is_to_fuse(node):
        return False
    bounds = {name[:3]: bound for name, bound in given_to(node).items()}
    is_shared = _SHARE_SCALES & set(map(short_name_of, reached_from(node, forwards=True)))
    return bool(is_shared or bounds.get("min", 0) > 0 or bounds.get("max", 0) < 0)


def _gives_floats(node: Node) -> bool:
    """Whether PyTorch returns floats for this operator on integers, which misleads the passes."""
    name = short_name_of(node)
    has_real_bound = name == "clamp" and any(isinstance(each, float) for each in node.args)
    return has_real_bound or name in _FUNCTIONS.split()


def _follows_function(node: Node) -> bool:
    return any(map(_gives_floats, reached_from(node, forwards=False)))


def _follows_biased_linear(node: Node) -> bool:
    earlier = reached_from(node, forwards=False)
    layers = (x for x in earlier if short_name_of(x) == "linear")
    return any("bias" in given_to(x) or "batch_norm" in map(short_name_of, x.users) for x in layers)


def _clamps_linear_from_afar(node: Node) -> bool:
    is_alone = short_name_of(node) in _CLAMPS and not _is_to_fuse(node)
    return is_alone and _follows_biased_linear(node)


def _is_misled_by_linear(scene: Scene) -> bool:
    is_product = short_name_of(scene.node) in ("bmm", "matmul")
    return (
        _follows_biased_linear(scene.node) if is_product else _clamps_linear_from_afar(scene.node)
    )


def _leaves_floats(node: Node) -> bool:
    is_stranded = short_name_of(node) in _CLAMPS and _follows_function(node)
    signs = _has_wider_quantization, _clamps_linear_from_afar
    return is_stranded or "circular" in node.args or any(sign(node) for sign in signs)


def _is_after_floats(scene: Scene) -> bool:
    if not scene.operands:
        return any(map(_leaves_floats, reached_from(scene.node, forwards=False)))
    is_for_integers = re.match("cortex_m::(?!quantize_per)", scene.kernel)
    is_given_floats = bool(is_for_integers) and any(x.dtype == "float32" for x in scene.operands)
    return is_given_floats and any(map(_leaves_floats, scene.nodes))


def _is_hard_activation_alone(node: Node) -> bool:
    """Whether it has no layer before it that the backend promises to fuse it with."""
    layer = node.all_input_nodes[0]
    if short_name_of(layer) == "batch_norm" and len(layer.users) == 1:
        layer = layer.all_input_nodes[0]
    return (
        short_name_of(layer) not in ("conv2d", "conv_transpose2d", "linear") or len(layer.users) > 1
    )


def _is_unfused_hard_activation(scene: Scene) -> bool:
    has_float_layer = any(re.match("aten::(convolution|addmm|mm)", each) for each in scene.kernels)
    return _is_hard_activation_alone(scene.node) or has_float_layer


def _is_at_unfused_clamp(scene: Scene) -> bool:
    """Whether the operator at fault is such a clamp, or the layer that it should be fused with."""
    clamp = scene.node
    for before_clamp in (_FUSES, ("batch_norm",)):
        if short_name_of(clamp) in before_clamp:
            clamp = clamp.next
    return _has_wider_quantization(clamp)


def _is_padded_ceil_pool(node: Node) -> bool:
    return short_name_of(node) == "avg_pool2d" and {"ceil_mode", "padding"} <= set(given_to(node))


def _gets_another_window(pool: Node) -> bool:
    """Whether the pool's result grows when its padding becomes a part of its input."""
    given = given_to(pool)
    rows, columns = given["padding"][0], given["padding"][-1]
    *_, height, width = shape_of(pool.args[0])
    padded = torch.empty(1, height + 2 * rows, width + 2 * columns)
    result = functional.avg_pool2d(
        padded, given["kernel_size"], given.get("stride"), ceil_mode=True
    )
    return bool(result.shape[1:] != shape_of(pool)[-2:])


def _is_at_padded_ceil_pool(scene: Scene) -> bool:
    """Another divisor shows at the pool itself. A larger result may first show further on."""
    earlier = filter(_is_padded_ceil_pool, reached_from(scene.node, forwards=False))
    is_at_fault = _is_padded_ceil_pool(scene.node) or any(map(_gets_another_window, earlier))
    return is_at_fault and not scene.kernel


def _is_parameter(node: Node) -> bool:
    return node.op == "placeholder" and node.name.startswith(("p_", "b_", "c_"))


def _reads_integers(node: Node) -> bool:
    return any(not each.meta["val"].is_floating_point() for each in node.all_input_nodes)


def _has_lost_dynamic_size(scene: Scene) -> bool:
    has_window = any(re.match("cortex_m::.*(conv|pool)2d", each) for each in scene.kernels)
    is_fixed = scene.operands[0].is_dynamic and not scene.results[0].is_dynamic
    return has_window and is_fixed and scene.operands[0].shape == scene.results[0].shape


def _ramp(dtype: str) -> Any:
    return torch.arange(-3, 5, dtype=getattr(torch, dtype))


def _pool(kind: str, batch: tuple[int, ...]) -> tuple[Any, ...]:
    return getattr(nn, f"{kind}Pool2d")(2), torch.randn(*batch, 2, 4, 4)


def _hardswish_of_input() -> Any:
    model = nn.Sequential(nn.Conv2d(1, 1, 1, bias=False), nn.Hardswish())
    nn.init.ones_(model[0].weight)
    return model


def _two_maxima(x: Any, norm: Any, *, is_swapped: bool) -> Any:
    y = norm(x)
    return y.maximum(x), x.maximum(y) if is_swapped else y.maximum(x)


BUGS = (
    *OF_KERNELS,
    KnownBug(
        "unfused-hard-activation",
        "the Cortex-M backend keeps hardsigmoid and hardswish whole in order to fuse them, and "
        "alone they have no kernel.",
        "missing kernel",
        "aten::hards(igmoid|wish)",
        strikes=_is_unfused_hard_activation,
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda layer: (
                    nn.Sequential(getattr(nn, layer)(4, 4, 1), nn.Hardsigmoid()),
                    image(CHANNELS_LAST, 1, 4, 3, 3),
                ),
                "Identity",
                "Conv2d",
                operator="hardsigmoid",
                tests=[
                    *catalogue("cmsis-nn", "hardsigmoid-nchw hardsigmoid-nhwc hardsigmoid-odd"),
                    *catalogue("cmsis-nn", "hardsigmoid-rank-3"),
                    "test_upstream[cmsis-nn-hardsigmoid_*]",
                ],
            ),
            Witness(
                "cmsis-nn",
                lambda layer: (
                    nn.Sequential(getattr(nn, layer)(4, 4, 1), nn.Hardswish()),
                    image(CHANNELS_LAST, 1, 4, 3, 3),
                ),
                "Identity",
                "Conv2d",
                operator="hardswish",
                tests=[
                    *catalogue("cmsis-nn", "hardswish-nchw hardswish-nhwc hardswish-odd"),
                    *catalogue("cmsis-nn", "hardswish-rank-3"),
                    "test_upstream[cmsis-nn-hardswish_*]",
                ],
            ),
        ],
    ),
    KnownBug(
        "pool-without-batch",
        "a pool of an image without a batch dimension is lowered to a kernel that needs one.",
        _ERROR,
        place=r"operators.py:\w+_(avg|max)_pool2d_",
        strikes=lambda scene: len(shape_of(scene.node)) == 3,
        witnesses=[
            *(
                Witness(
                    "cmsis-nn",
                    partial(_pool, pool),
                    (),
                    (1,),
                    "compiler",
                    operator=f"(?!{other}_pool).*",
                )
                for pool, other in (("Avg", "max"), ("Max", "avg"))
            )
        ],
    ),
    KnownBug(
        "ceil-mode-with-padding",
        "an average pool's padding becomes a pad of its own, and with ceil_mode the pool then "
        "has a window too many, or another divisor.",
        f"mismatch|{_ERROR}",
        place="AtenToCortexMPass|operators.py|_ops.py|$",
        strikes=_is_at_padded_ceil_pool,
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda ceil: (nn.AvgPool2d(2, 2, 1, ceil), image(CHANNELS_LAST, 1, 2, 3, 3)),
                True,
                False,
                "host",
            ),
            Witness(
                "cmsis-nn",
                lambda ceil: (
                    lambda x, y: functional.avg_pool2d(x, 2, 2, 1, ceil) + y,
                    image(CHANNELS_LAST, 1, 2, 3, 3),
                    image(CHANNELS_LAST, 1, 2, 2, 2),
                ),
                True,
                False,
                "compiler",
            ),
        ],
    ),
    KnownBug(
        "pool-after-float",
        "a max pool and its activation are to share the scale of an input that is not quantized.",
        _ERROR,
        "max_pool2d",
        r"prepare.py:_find_root_edge_or_node \(KeyError",
        strikes=lambda scene: set(map(short_name_of, scene.node.users)).intersection(_CLAMPS),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda dim: (
                    nn.Sequential(nn.Softmax(dim), nn.MaxPool2d(2), nn.ReLU6()),
                    torch.randn(2, 2, 2),
                ),
                0,
                -1,
                "compiler",
            )
        ],
    ),
    KnownBug(
        "pool-after-softmax",
        "a max pool with an activation is given one scale for its input and the softmax's for its "
        "result, and nothing converts between them.",
        "mismatch",
        place="AtenToCortexMPass",
        strikes=lambda scene: (
            short_name_of(pool := scene.node.args[0]) == "max_pool2d"
            and short_name_of(pool.args[0]) == "softmax"
        ),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda first: (
                    nn.Sequential(getattr(nn, first)(-1), nn.MaxPool2d(2), nn.ReLU()),
                    torch.randn(1, 2, 4, 4),
                ),
                "Softmax",
                "Identity",
                "host",
                options={"layout": "contiguous"},
            )
        ],
    ),
    KnownBug(
        "hardswish-rounds-three",
        "the 3 in a hardswish is quantized with the scale of its input, which changes its gain.",
        "mismatch",
        "hardswish",
        "DecomposeHardswishPass|AtenToCortexMPass",
        # It is rounded twice, and divided by 6. A larger error is another bug.
        strikes=lambda scene: scene.steps_off <= 3 + 255 * scene.step / 6,
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda top: (_hardswish_of_input(), torch.linspace(-3, top, 64).view(1, 1, 8, 8)),
                20.5,
                3.0,
                "host",
                options={"layout": "channels-last"},
            )
        ],
    ),
    KnownBug(
        "matmul-of-parameter",
        "MatmulToBmmPass cannot take a parameter as an operand of matmul.",
        _ERROR,
        place=r"matmul_to_bmm_pass.py:call_operator \(AttributeError",
        strikes=lambda scene: scene.suspects_any(
            "matmul", lambda x: any(map(_is_parameter, x.all_input_nodes))
        ),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda is_parameter: (
                    as_module(
                        lambda x, weight: x @ (weight if is_parameter else x),
                        nn.Parameter(torch.randn(2, 2)),
                    ),
                    torch.randn(2, 2, 2),
                ),
                True,
                False,
                "compiler",
            )
        ],
    ),
    KnownBug(
        "hardtanh-default-bound",
        "the passes look for both bounds of a hardtanh, and export leaves out one that is the "
        "integer 1.",
        _ERROR,
        place=r"passes_utils.py:get_activation_bounds \(IndexError",
        strikes=lambda scene: scene.suspects_any("hardtanh", lambda x: len(x.args) < 3),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda top: (
                    nn.Sequential(nn.Linear(2, 2), nn.Hardtanh(0, top)),
                    torch.randn(4, 2),
                ),
                1,
                2,
                "compiler",
            )
        ],
    ),
    KnownBug(
        "pad-rank-5",
        "a pad of more than four dimensions is quantized, and then cannot be lowered.",
        _ERROR,
        place="aten_to_cortex_m_pass.py:_get_pad_replacement",
        strikes=lambda scene: len(shape_of(scene.node)) > 4,
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda rank: (nn.ZeroPad1d((1, 0)), torch.randn([2] * rank)),
                5,
                4,
                "compiler",
            )
        ],
    ),
    KnownBug(
        "in-place-with-number",
        "an in-place operator with a number, or on a buffer, is quantized without that operand.",
        _ERROR,
        "add|sub|mul|div",
        r"aten_to_cortex_m_pass.py:_get_\w+_replacement \(KeyError",
        strikes=lambda scene: _is_in_place_without_quantization(scene.node),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda add: (lambda x: getattr(x.neg(), add)(2.0), torch.randn(4)),
                "add_",
                "add",
                "compiler",
            )
        ],
    ),
    KnownBug(
        "broadcast-after-permute",
        "the quantizer takes a tensor with a size of one for channels-last, and its broadcast "
        "for one over channels, which the kernel's own check then does not.",
        _ERROR,
        place=r"operators.py:quantized_(add|mul)_meta \(AssertionError",
        strikes=lambda scene: len({shape_of(each) for each in scene.node.all_input_nodes}) > 1,
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda plane: (
                    lambda x, y: x.permute(1, 3, 2, 0) + y,
                    torch.randn(1, 2, 2, 2),
                    torch.randn(plane),
                ),
                (1, 2, 1, 1),
                (2, 2, 2, 1),
                "compiler",
            )
        ],
    ),
    KnownBug(
        "clamp-not-fused",
        "a clamp is quantized with the operator before it, and then not fused, because its "
        "quantized range reaches past its bounds. Both are left to work on integers.",
        "mismatch|missing kernel",
        "aten::.*",
        f"{_LEFT_ON_INTEGERS}|QuantizedClampActivationPass|$",
        strikes=_is_at_unfused_clamp,
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda least: (
                    lambda x, y: functional.hardtanh(x + y, least, 1.0),
                    *torch.randn(2, 8),
                ),
                0.3,
                -0.3,
                "host",
                tests=[
                    "test_joining_a_convolution_to_its_input[cmsis-nn]",
                    *survey("cmsis-nn", "unet"),
                ],
            )
        ],
    ),
    KnownBug(
        "comparison-with-number",
        "a comparison is given quantized integers, and its number stays a real one.",
        "mismatch",
        "|".join([*_COMPARISONS, "where"]),
        _LEFT_ON_INTEGERS,
        strikes=lambda scene: any(
            short_name_of(each) in _COMPARISONS and isinstance(each.args[1], int | float)
            for each in (scene.node, scene.node.args[0])
        ),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda is_number: (
                    lambda x, y: torch.where(x > (0.1 if is_number else y), x, y),
                    torch.linspace(-1, 7, 32),
                    -torch.ones(32),
                ),
                True,
                False,
                "host",
            )
        ],
    ),
    KnownBug(
        "function-taken-for-float",
        "the quantized result of a div or a function is taken for a float. A later clamp keeps "
        "its real bounds, and other operators cannot be lowered.",
        f"mismatch|{_ERROR}",
        place=f"{_LEFT_ON_INTEGERS}|{_WRONG_TYPE}",
        strikes=lambda scene: _follows_function(scene.node),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda first: (
                    lambda x, y: getattr(x, first)(y).relu(),
                    torch.randn(8),
                    torch.rand(8) + 0.5,
                ),
                "div",
                "mul",
                "host",
            ),
            Witness(
                "cmsis-nn",
                lambda first: (
                    lambda x, y: getattr(x, first)(y).bmm(y),
                    *torch.rand(2, 1, 2, 2) + 0.5,
                ),
                "div",
                "mul",
                "compiler",
            ),
        ],
    ),
    KnownBug(
        "linear-taken-for-int32",
        "the result of a linear layer with a bias is not taken for int8, so that a later clamp, "
        "if it is not fused, keeps its real bounds, and a bmm cannot be lowered.",
        f"mismatch|{_ERROR}",
        place=f"{_LEFT_ON_INTEGERS}|{_WRONG_TYPE}",
        strikes=_is_misled_by_linear,
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda bias: (
                    nn.Sequential(nn.Linear(4, 4, bias), nn.Flatten(0), nn.Hardtanh()),
                    2 * torch.randn(3, 4),
                ),
                True,
                False,
                "host",
            ),
            Witness(
                "cmsis-nn",
                lambda bias: (
                    as_module(lambda x, layer: layer(x).bmm(x), nn.Linear(2, 2, bias)),
                    torch.randn(1, 2, 2),
                ),
                True,
                False,
                "compiler",
            ),
        ],
    ),
    KnownBug(
        "in-place-clamp-of-floats",
        "an in-place hardtanh after a batch norm can be left with a scale for its result and none "
        "for its input. Its quantize is folded away, and the dequantize is given floats.",
        "crash",
        "cortex_m::dequantize_per_tensor",
        strikes=lambda scene: (
            scene.operands[0].dtype == "float32"
            and scene.suspects_any(
                "hardtanh",
                lambda x: writes_its_argument(x.target) and short_name_of(x.prev) == "batch_norm",
            )
        ),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda inplace: (
                    as_module(
                        lambda x, more, norm: functional.hardtanh(
                            norm(torch.cat([x, more], 1)), -1.0, 2.5, inplace
                        ),
                        nn.Parameter(torch.randn(1, 2)),
                        nn.BatchNorm1d(4),
                    ),
                    torch.randn(1, 2),
                ),
                True,
                False,
            )
        ],
    ),
    KnownBug(
        "max-becomes-amax",
        "RemoveGetItemPass turns max into amax, and gives it a number for its list of dimensions.",
        "crash",
        "aten::amax",
        strikes=lambda scene: isinstance(scene.arguments[1], int),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda is_max: (
                    lambda x: x.max(0).values if is_max else x.amax(0),
                    torch.randn(2, 4),
                ),
                True,
                False,
            )
        ],
    ),
    KnownBug(
        "indices-of-max",
        "RemoveGetItemPass raises for a max or a max pool whose indices are read.",
        _ERROR,
        place=r"remove_getitem_op.py:call \(AssertionError",
        strikes=lambda scene: scene.suspects_any(
            "max max_pool2d_with_indices", lambda x: any(y.args[1] and y.users for y in x.users)
        ),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda result: (lambda x: x.max(-1)[result], torch.randn(2, 4)),
                1,
                0,
                "compiler",
            )
        ],
    ),
    KnownBug(
        "integer-operand",
        "an operator on a tensor of integers is taken for a quantized one, and the passes then "
        "look for the scale of that tensor.",
        _ERROR,
        place=r"(aten_to_cortex_m|activation_fusion)_pass.py:_get_\w+ \(KeyError",
        strikes=lambda scene: scene.suspects_any("add sub mul div", _reads_integers),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda dtype: (lambda x, y: (x + y).relu(), _ramp(dtype), _ramp(dtype)),
                "int64",
                "float32",
                "compiler",
                operator="|".join(_CLAMPS),
            ),
            Witness(
                "cmsis-nn",
                lambda dtype: (torch.mul, torch.randn(8), _ramp(dtype)),
                "int64",
                "float32",
                "compiler",
            ),
        ],
    ),
    KnownBug(
        "function-of-integers",
        "a function of a tensor of integers is taken for a quantized one, and is never lowered.",
        "mismatch",
        place=_LEFT_ON_INTEGERS,
        strikes=lambda scene: _gives_floats(scene.node) and _reads_integers(scene.node),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda dtype: (
                    nn.Sequential(as_module(torch.rsqrt), nn.Linear(8, 4)),
                    _ramp(dtype) + 4,
                ),
                "int8",
                "float32",
                "host",
            )
        ],
    ),
    KnownBug(
        "clamp-between-tensors",
        "a clamp between tensors is quantized though a bound holds integers, and the dequantize "
        "after it is not given int8.",
        "crash",
        "cortex_m::dequantize_per_tensor",
        strikes=lambda scene: (
            scene.operands[0].dtype != "int8" and scene.suspects_any("clamp", _reads_integers)
        ),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda dtype: (torch.clamp, torch.randn(8), _ramp(dtype), torch.randn(8)),
                "int64",
                "float32",
            )
        ],
    ),
    KnownBug(
        "dynamic-size-fixed",
        "lowering a convolution or pool fixes a dynamic size, while the model's input stays "
        "dynamic. The first kernel then cannot resize its result.",
        "crash|refused",
        strikes=_has_lost_dynamic_size,
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda rows: (nn.Conv2d(2, 2, 1), image(CHANNELS_LAST, rows, 2, 3, 3)),
                2,
                3,
                is_compiled_for_twin=True,
                is_dynamic=True,
            )
        ],
    ),
    KnownBug(
        "scales-shared-in-a-circle",
        "two operators that share scales take the same operands in opposite orders, and torchao "
        "follows the shared scale for ever.",
        _ERROR,
        place=r"prepare.py:\w+ \(RecursionError",
        strikes=lambda scene: scene.suspects_any(" ".join(_SHARE_SCALES)),
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda is_swapped: (
                    as_module(partial(_two_maxima, is_swapped=is_swapped), nn.BatchNorm1d(2)),
                    torch.randn(2, 2),
                ),
                True,
                False,
                "compiler",
            )
        ],
    ),
    KnownBug(
        "floats-among-integers",
        "after circular padding, or an activation that is left on integers, an operator or a "
        "dequantize is given floats for integers.",
        f"crash|refused|mismatch|{_ERROR}",
        place=f"{_WRONG_TYPE}|AtenToCortexMPass|tensor_util.h|$",
        strikes=_is_after_floats,
        witnesses=[
            Witness(
                "cmsis-nn",
                lambda mode: (
                    nn.Conv1d(2, 2, 3, padding=1, padding_mode=mode),
                    torch.randn(1, 2, 4),
                ),
                "circular",
                "zeros",
                tests=[
                    "test_upstream[cmsis-nn-conv1d_padding_modes]",
                    "test_upstream[cmsis-nn-conv2d_padding_modes]",
                ],
            ),
            Witness(
                "cmsis-nn",
                lambda mode: (
                    lambda x: functional.pad(x, (1, 1), mode).tanh(),
                    torch.randn(1, 2, 4),
                ),
                "circular",
                "constant",
                "compiler",
            ),
        ],
    ),
)
