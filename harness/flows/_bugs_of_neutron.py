"""The known bugs of ExecuTorch's NXP backend."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from harness._graphs import short_name_of, writes_its_argument
from harness.flows._known_bug import KnownBug, Scene, shape_of
from harness.flows._witness import (
    Witness,
    as_module,
    catalogue,
    functional,
    nn,
    survey,
    torch,
)

if TYPE_CHECKING:
    from torch.fx import Node

_BREAKS_TFLITE_RULE = "quantization_verification.py"
_KEEPS_SCALE = "slice|pool|flatten|view|reshape|permute|transpose|squeeze|pad|amax|amin|upsample"
_PERMUTES = ("permute", "transpose")


def _is_beside_permuted_image(scene: Scene) -> bool:
    """Whether the node is next to a permute of a tensor that the converter takes for an image.

    It does so only in a model with a convolution, a pool or an upsample.
    """
    has_window = any(re.search("conv|pool|upsample", short_name_of(each)) for each in scene.nodes)
    inputs = scene.node.all_input_nodes
    beside = [*inputs, *(reader for each in inputs for reader in each.users)]
    is_beside = any(short_name_of(x) in _PERMUTES and len(shape_of(x)) > 2 for x in beside)
    return has_window and is_beside and not scene.kernel


def _lacks_pattern(scene: Scene) -> bool:
    def is_at_fault(node: Node) -> bool:
        is_shuffle = short_name_of(node) == "pixel_shuffle"
        return (is_shuffle or writes_its_argument(node.target)) and scene.node in (node, None)

    return not scene.kernel and scene.suspects_any("add sub mul clamp pixel_shuffle", is_at_fault)


BUGS = (
    KnownBug(
        "clipped-before-sigmoid",
        "an NXP pass parts a convolution from its sigmoid or tanh, and quantizes its result to the "
        "activation's range, which clips it. NXP's compiler may hide that by fusing them.",
        "mismatch",
        place="MoveTrailingAuxiliaryOperatorIntoSeparateQDQClusterPass",
        strikes=lambda scene: scene.suspects_any("sigmoid tanh"),
        witnesses=[
            Witness(
                "neutron",
                lambda last: (
                    nn.Sequential(nn.Conv2d(8, 8, 1), getattr(nn, last)()),
                    3 * torch.randn(1, 8, 4, 4),
                ),
                "Sigmoid",
                "ReLU",
                "host",
                tests=[
                    *catalogue("neutron", "sigmoid-after-conv tanh-after-conv"),
                    *survey("neutron", "unet conv-autoencoder wavenet ecg-se-net espcn dcgan"),
                    "test_network[neutron-denoiser]",
                ],
            )
        ],
    ),
    KnownBug(
        "fixed-grid-not-shared",
        "an operator that must keep the scale of its input is given one that differs from the "
        "fixed scale of the softmax, sigmoid or tanh before it.",
        "compiler error",
        place=_BREAKS_TFLITE_RULE,
        strikes=lambda scene: scene.suspects_any(
            "softmax sigmoid tanh",
            lambda x: any(re.search(_KEEPS_SCALE, short_name_of(each)) for each in x.users),
        ),
        witnesses=[
            Witness(
                "neutron",
                lambda first: (
                    nn.Sequential(getattr(nn, first)(), nn.MaxPool2d(2)),
                    torch.randn(1, 8, 4, 4),
                ),
                "Sigmoid",
                "ReLU",
                "compiler",
            )
        ],
    ),
    KnownBug(
        "layer-used-twice",
        "the bias of a layer that is called twice keeps one scale for both of its inputs.",
        "compiler error",
        place=_BREAKS_TFLITE_RULE,
        strikes=lambda scene: scene.suspects_any(
            "conv1d conv2d conv_transpose2d linear", lambda x: len(x.all_input_nodes[1].users) > 1
        ),
        witnesses=[
            Witness(
                "neutron",
                lambda second: (
                    as_module(
                        lambda x, *layers: layers[second](layers[0](x)),
                        nn.Linear(8, 8),
                        nn.Linear(8, 8),
                    ),
                    torch.randn(1, 8),
                ),
                0,
                1,
                "compiler",
            )
        ],
    ),
    KnownBug(
        "clone-between-grids",
        "a clone before a mul is dropped, and with it the requantization to the mul's own scale.",
        "mismatch",
        "|mul|clone|contiguous",
        "$",
        strikes=lambda scene: scene.suspects_any(
            "clone contiguous", lambda x: not scene.kernel and "mul" in map(short_name_of, x.users)
        ),
        witnesses=[
            Witness(
                "neutron",
                lambda clones: (lambda x: x * (x.clone() if clones else x), torch.randn(8)),
                True,
                False,
                "host",
            )
        ],
    ),
    KnownBug(
        "delegated-without-pattern",
        "the quantizer has no pattern for in-place arithmetic, an in-place clamp or a pixel "
        "shuffle, yet one beside quantized operators is delegated. The converter refuses it, or "
        "gives integers for floats.",
        "mismatch|compiler error",
        place="node_converter.py:assert_convertible|$",
        strikes=_lacks_pattern,
        witnesses=[
            Witness(
                "neutron",
                lambda mul: (lambda x: getattr(x / 2, mul)(x).relu(), torch.randn(8)),
                "mul_",
                "mul",
                "compiler",
            )
        ],
    ),
    KnownBug(
        "linear-plus-number",
        "the pass that makes a bias of an add after a linear layer takes a number for a tensor.",
        "compiler error",
        place=r"fuse_linear_and_add_pass.py:\w+ \(AttributeError",
        strikes=lambda scene: scene.suspects_any("add", lambda x: len(x.all_input_nodes) == 1),
        witnesses=[
            Witness(
                "neutron",
                lambda is_number: (
                    as_module(
                        lambda x, layer: layer(x) + (3 if is_number else x),
                        nn.Linear(8, 8, bias=False),
                    ),
                    torch.randn(1, 8),
                ),
                True,
                False,
                "compiler",
            )
        ],
    ),
    KnownBug(
        "sigmoid-in-place",
        "the quantizer has no pattern for an in-place sigmoid after a layer, and looks for one.",
        "compiler error",
        place=r"patterns.py:get_anchors \(KeyError",
        strikes=lambda scene: scene.suspects_any(
            "sigmoid", lambda x: writes_its_argument(x.target)
        ),
        witnesses=[
            Witness(
                "neutron",
                lambda sigmoid: (
                    as_module(lambda x, layer: getattr(layer(x), sigmoid)(), nn.Conv2d(8, 8, 1)),
                    torch.randn(1, 8, 2, 2),
                ),
                "sigmoid_",
                "sigmoid",
                "compiler",
            )
        ],
    ),
    KnownBug(
        "pool-1d-without-batch",
        "a 1-D pool without a batch dimension becomes a TFLite pool of three dimensions.",
        "mismatch|compiler error",
        "(max|avg)_pool1d",
        strikes=lambda scene: len(shape_of(scene.node)) == 2,
        witnesses=[
            Witness(
                "neutron",
                lambda batch: (nn.MaxPool1d(2), torch.randn(*batch, 1, 4)),
                (),
                (1,),
                "compiler",
            )
        ],
    ),
    KnownBug(
        "groups-with-same-padding",
        "a grouped convolution is not split into its groups if its padding is 'same'.",
        "compiler error",
        "conv2d",
        "convolution_converter.py:_convert_2d_conv",
        strikes=lambda scene: "same" in scene.node.args,
        witnesses=[
            Witness(
                "neutron",
                lambda padding: (
                    nn.Conv2d(2, 6, 1, groups=2, padding=padding),
                    torch.randn(1, 2, 2, 2),
                ),
                "same",
                0,
                "compiler",
            )
        ],
    ),
    KnownBug(
        "permute-overwrites-format",
        "the converter of a permute marks the image before or after it as channels-first, so "
        "that what else reads that image takes its dimensions in the wrong order.",
        "mismatch|compiler error",
        place="reduce_utils.py:get_dim_and_handle_io_formats|$",
        strikes=_is_beside_permuted_image,
        witnesses=[
            Witness(
                "neutron",
                lambda is_image: (
                    lambda x: (
                        functional.max_pool2d(x, 2) if is_image else x.relu(),
                        x.transpose(0, 2),
                    ),
                    torch.randn(1, 8, 2, 6),
                ),
                True,
                False,
                "compiler",
            )
        ],
    ),
    KnownBug(
        "max-pool-with-second-reader",
        "the converter gives the result of a max pool to only one of its readers.",
        "mismatch",
        operator="",
        place="$",
        strikes=lambda scene: scene.suspects_any("max_pool2d", lambda x: len(x.users) > 1),
        witnesses=[
            Witness(
                "neutron",
                lambda shares: (
                    lambda x: ((y := functional.max_pool2d(x, 2)).abs(), -(y if shares else x)),
                    torch.randn(1, 8, 4, 4),
                ),
                True,
                False,
                "compiler",
                tests=survey("neutron", "inception"),
            )
        ],
    ),
    KnownBug(
        "average-pool-without-stride",
        "the partitioner reads the stride of an average pool that leaves it out.",
        "compiler error",
        "avg_pool2d",
        r"avg_pool_2d_converter.py:\w+ \(IndexError",
        strikes=lambda scene: len(scene.node.args) < 3,
        witnesses=[
            Witness(
                "neutron",
                lambda stride: (
                    lambda x: functional.avg_pool2d(x, 2, *stride),
                    torch.randn(1, 8, 4, 4),
                ),
                (),
                (1,),
                "compiler",
            )
        ],
    ),
    KnownBug(
        "dynamic-shape-delegated",
        "the partitioner takes operators with dynamic shapes, and converts them for one size.",
        "compiler error",
        place="dynamic shapes",
        strikes=lambda scene: any(
            not isinstance(size, int) for each in scene.nodes for size in shape_of(each)
        ),
        witnesses=[
            Witness(
                "neutron",
                lambda operator: (getattr(torch, operator), torch.randn(4, 8)),
                "tanh",
                "erf",
                "compiler",
                is_dynamic=True,
            )
        ],
    ),
    KnownBug(
        "indices-quantized",
        "the quantizer quantizes every input of the model, an embedding's indices too.",
        "compiler error",
        "embedding",
        "$",
        strikes=lambda scene: scene.node.args[1].op == "placeholder",
        witnesses=[
            Witness(
                "neutron",
                lambda is_input: (
                    as_module(
                        lambda x, table: table(x if is_input else x.argmax(0)), nn.Embedding(4, 8)
                    ),
                    torch.arange(4) if is_input else torch.randn(4, 4),
                ),
                True,
                False,
                "compiler",
                tests=survey("neutron", "bag-of-words"),
            )
        ],
    ),
    KnownBug(
        "fused-pool-with-second-reader",
        "the converter fuses an activation into a pool, and drops the pool's own result.",
        "mismatch",
        operator="",
        place="$",
        strikes=lambda scene: scene.suspects_any(
            "relu relu6 hardtanh",
            lambda x: "pool" in short_name_of(x.args[0]) and len(x.all_input_nodes[0].users) > 1,
        ),
        witnesses=[
            Witness(
                "neutron",
                lambda shares: (
                    lambda x: (
                        functional.hardtanh(y := functional.max_pool2d(x, 2)),
                        y if shares else x,
                    ),
                    2 * torch.randn(1, 1, 2, 2),
                ),
                True,
                False,
                "compiler",
            )
        ],
    ),
)
