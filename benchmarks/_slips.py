"""Slips that a change to ExecuTorch or CMSIS-NN might make, each one replacement in one file."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Edit(NamedTuple):
    name: str
    part: Literal["pass", "quantizer", "kernel", "CMSIS-NN"]
    file: str
    old: str
    new: str
    only: str
    """The operators that the change's author would name."""
    beside: str = ""
    """The known bug that lives at the same operator."""
    flow: str = "cmsis-nn"


_LOWERING = "backends/cortex_m/passes/aten_to_cortex_m_pass.py"
_FUSION = "backends/cortex_m/passes/activation_fusion_pass.py"
_UTILITIES = "backends/cortex_m/passes/passes_utils.py"
_MEAN = "backends/cortex_m/passes/decompose_mean_pass.py"
_HARDSWISH = "backends/cortex_m/passes/clamp_hardswish_pass.py"
_CHECKS = "backends/cortex_m/quantizer/pattern_checkers.py"
_CONFIGS = "backends/cortex_m/quantizer/quantization_configs.py"

# fmt: off
SLIPS = (
    Edit("An average pool pads with 0, and not with the zero point", "pass", _LOWERING,
         "post_pad, int(input_zp))", "post_pad, 0)",
         "avg_pool2d", "ceil-mode-with-padding"),
    Edit("A hardsigmoid is no longer fused", "pass", _FUSION,
         "hardsigmoid.default,\n", "relu.default,\n",
         "hardsigmoid", "unfused-hard-activation"),
    Edit("A hardswish clamps its input at -2", "pass", _HARDSWISH,
         "(args[0], -3)", "(args[0], -2)",
         "hardswish", "hardswish-rounds-three"),
    Edit("A hardtanh has its lower bound twice", "pass", _UTILITIES,
         "scalar(node.args[2]),", "scalar(node.args[1]),",
         "hardtanh", "hardtanh-default-bound"),
    Edit("A pad is as wide after as before", "pass", _LOWERING,
         "padding[2 * i + 1]", "padding[2 * i]",
         "pad", "pad-rank-5"),
    Edit("A subtraction ignores alpha", "pass", _LOWERING,
         "-alpha if is_sub", "-1 if is_sub",
         "sub"),
    Edit("A spatial mean pools a square", "pass", _MEAN,
         "[h, w], [1, 1]", "[h, h], [1, 1]",
         "mean"),
    Edit("An average pool with a divisor is quantized", "quantizer", _CHECKS,
         "return divisor_override is None", "return True",
         "avg_pool2d", "ceil-mode-with-padding"),
    Edit("A max pool with ceil_mode is taken for a plain one", "quantizer", _CHECKS,
         "(1, 1) or ceil_mode:", "(1, 1):",
         "max_pool2d", "pool-without-batch"),
    Edit("A softmax over the last dimension is refused", "quantizer", _CHECKS,
         "dim != rank - 1:", "dim != rank - 2:",
         "softmax"),
    Edit("A transposed convolution may have two groups", "quantizer", _CHECKS,
         "and groups > 1:", "and groups > 2:",
         "conv_transpose2d"),
    Edit("Weights have 16 levels", "quantizer", _CONFIGS,
         "symmetric,\n    ch_axis=0,", "symmetric, ch_axis=0, quant_min=-8, quant_max=7,",
         "conv2d"),
    Edit("A broadcast mul swaps its operands, and not their zero points", "kernel",
         "backends/cortex_m/ops/op_quantized_mul.cpp",
         "std::swap<int32_t>(zp1, zp2);", "",
         "mul", "broadcast-after-permute"),
    Edit("An average pool's result is clamped at 100", "kernel",
         "backends/cortex_m/ops/op_quantized_avg_pool2d.cpp",
         "std::numeric_limits<int8_t>::max()", "100",
         "avg_pool2d", "ceil-mode-with-padding"),
    Edit("A leaky ReLU is right only for slopes below 1", "kernel",
         "kernels/portable/cpu/op_leaky_relu.cpp",
         "val_in >= 0", "val_in >= val_in * negative_slope_casted",
         "leaky_relu", flow="float"),
    Edit("A pad's first rows are zero, whatever the value", "kernel",
         "kernels/portable/cpu/op_constant_pad_nd.cpp",
         "irange(pad_before)) {\n    set_all_to_value(out_data, out_step_len, value)",
         "irange(pad_before)) {\n    set_all_to_value(out_data, out_step_len, CTYPE(0))",
         "pad", "negative-pad", flow="float"),
    Edit("A max pool reads the first image of a batch again", "CMSIS-NN",
         "Source/PoolingFunctions/arm_max_pool_s8.c",
         "src += batch_size;", "",
         "max_pool2d", "pool-without-batch"),
    Edit("An average pool's window ends by the image's height, both ways", "CMSIS-NN",
         "Source/PoolingFunctions/arm_avgpool_s8.c",
         "input_x - idx_x", "input_y - idx_x",
         "avg_pool2d", "ceil-mode-with-padding"),
    Edit("An add leaves out part of its tail", "CMSIS-NN",
         "Source/BasicMathFunctions/arm_elementwise_add_s8.c",
         "block_size & 0x3", "block_size & 0x1",
         "add"),
    Edit("A softmax looks for its maximum in all but the last column", "CMSIS-NN",
         "Source/SoftmaxFunctions/arm_nn_softmax_common_s8.c",
         "col = 1; col < row_size;", "col = 1; col < row_size - 1;",
         "softmax"),
)
RIGHT_FIX = Edit("A hardtanh may leave out its upper bound", "pass", _UTILITIES,
                 "scalar(node.args[2]),", "scalar(node.args[2]) if len(node.args) > 2 else 1.0,",
                 "", "hardtanh-default-bound")
# fmt: on
