"""What a program can be besides one tensor in and one out."""

import pytest
import torch
from torch import nn
from torch.export import Dim

from harness.program import resize_chain
from tests.support.small_models import Calling

float_only = pytest.mark.flows("float")
quantized = pytest.mark.flows("int8", "cmsis-nn", "neutron")


class RunningMean(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(8, 8)
        self.register_buffer("mean", torch.linspace(-2, 2, 8).view(1, 8))

    def forward(self, x):
        self.mean.copy_((self.mean + self.fc(x)) / 2)
        return self.mean * x


class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(16, 8), nn.Linear(8, 16)

    def encode(self, x):
        return self.encoder(x).relu()

    def forward(self, x):
        return self.decoder(self.encode(x))


def perceptron():
    return nn.Sequential(nn.Linear(16, 24), nn.ReLU(), nn.Linear(24, 8))


@pytest.mark.flows("float", "int8")
def test_a_dynamic_batch_survives_resizing(compile_model, check_model, flow):
    example = (torch.randn(4, 16),)
    shapes = ({0: Dim("batch", min=1, max=9)},)
    program = compile_model(perceptron(), example, flow=flow, dynamic_shapes=shapes)
    check_model(program, resize_chain(program, example))


@pytest.mark.full
@pytest.mark.flows("float", "int8")
def test_a_dynamic_image_survives_resizing(compile_model, check_model, flow):
    model = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU())
    example = (torch.randn(1, 3, 8, 8),)
    shapes = ({2: Dim("height", min=4, max=16), 3: Dim("width", min=4, max=12)},)
    program = compile_model(model, example, flow=flow, dynamic_shapes=shapes)
    check_model(program, resize_chain(program, example))


@pytest.mark.full
@float_only
def test_sizes_computed_at_run_time(compile_model, check_model, flow):
    model = Calling(lambda x, y: torch.cat([x, y]).view(-1, 2).sum(1) * x.shape[0])
    example, rows = (torch.randn(3, 4), torch.randn(3, 4)), Dim("rows", min=2, max=7)
    program = compile_model(model, example, flow=flow, dynamic_shapes=(({0: rows}, {0: rows}),))
    check_model(program, resize_chain(program, example))


def test_state_starts_as_in_pytorch_and_carries_over(check_model, flow):
    samples = [(torch.randn(1, 8),) for _ in range(4)]
    options = {"keep_state": True} if flow == "cmsis-nn" else {}
    check_model(RunningMean(), samples, flow=flow, repeat=3, **options)


@pytest.mark.full
@pytest.mark.parametrize("method", ["forward", "encode"])
def test_each_of_several_methods(compile_model, check_model, flow, method):
    inputs = (torch.randn(4, 16),)
    program = compile_model(Codec(), inputs, flow=flow, methods={"encode": inputs})
    check_model(program, inputs, method=method)


@quantized
def test_integer_inputs_and_outputs(check_model, flow):
    run = check_model(perceptron(), (torch.randn(4, 16),), flow=flow, quantized_io=True)
    assert run.outputs[0].dtype == "int8"


@pytest.mark.full
@float_only
@pytest.mark.parametrize(
    "dtype", ["uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float64", "bool"]
)
def test_arithmetic_in_each_dtype(check_model, flow, dtype):
    x, y = (torch.rand(2, 5, 7) * 12 - 3).clamp(min=0).to(getattr(torch, dtype))
    check_model(Calling(lambda x, y: (x * y, x > y)), (x, y), flow=flow)


@pytest.mark.full
@float_only
@pytest.mark.parametrize("dtype", ["complex64", "complex128", "uint16", "uint32", "uint64"])
def test_dtypes_that_are_mostly_moved(check_model, flow, dtype):
    x = torch.rand(5, 7) * 1000
    x = (torch.complex(x, x.flip(0)) if "complex" in dtype else x).to(getattr(torch, dtype))
    check_model(
        Calling(lambda x: x.permute(1, 0) if x.is_complex() else x.reshape(7, 5)), (x,), flow=flow
    )


def signatures():
    def x(*shape):
        return torch.randn(shape)

    return {
        "several-in-and-out": (lambda a, b: (a + b, a * b, a.argmax(1)), lambda: (x(3, 4), x(4))),
        "no-dimensions": (lambda a, b: a * b, lambda: (x(), x())),
        "python-numbers": (lambda a, n, k: (a * n + k, n), lambda: (x(5), 3, 0.5)),
        "empty": (lambda a, b: (torch.cat([a, b]), a * 2), lambda: (x(0, 4), x(3, 4))),
        "expanded": (torch.tanh, lambda: (x(1, 4).expand(3, 4),)),
        "transposed": (lambda a: a.cumsum(1), lambda: (x(3, 5).t(),)),
        "nested": (lambda a: {"y": a["x"][0] - a["x"][1]}, lambda: ({"x": [x(4), x(4)]},)),
        "written-input": (lambda a, b: a.add_(b) * 2, lambda: (x(6), x(6))),
        "wide-integers": (lambda a: a + 1, lambda: (2**62 + torch.arange(5),)),
        "not-finite": (lambda a: a.log(), lambda: (torch.tensor([-1, 0, 2, 3, torch.inf]),)),
    }


@float_only
@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(kind, marks=[] if kind == "several-in-and-out" else [pytest.mark.full])
        for kind in signatures()
    ],
)
def test_signature(check_model, flow, kind):
    function, inputs = signatures()[kind]
    check_model(Calling(function), [inputs(), inputs()], flow=flow, name=kind)


@pytest.mark.full
@float_only
def test_both_branches_of_a_condition(check_model, flow):
    model = Calling(lambda x: torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 3, (x,)))
    x = torch.rand(6)
    check_model(model, [(x,), (-x,)], flow=flow)


@pytest.mark.full
@pytest.mark.flows("int8")
def test_a_divisor_that_rounds_to_zero(check_model, flow):
    x, y = torch.tensor([1.0, -1.0, 2.0, -2.0]), torch.tensor([0.001, 0.001, 3.0, -3.0])
    check_model(Calling(torch.div), (x, y), flow=flow)


@pytest.mark.full
def test_flattening_the_plane_of_a_convolution(check_model, flow):
    model = nn.Sequential(nn.Conv2d(8, 8, 1), nn.Flatten(2))
    check_model(model, (torch.randn(1, 8, 3, 3),), flow=flow)


class Skip(nn.Conv2d):
    def forward(self, x):
        return torch.cat([x, super().forward(x).clamp(0, 6)], 3)


@pytest.mark.full
@pytest.mark.flows("float", "int8", "cmsis-nn")
def test_joining_a_convolution_to_its_input(check_model, flow):
    check_model(Skip(4, 4, 1, bias=False), (torch.randn(1, 4, 5, 5),), flow=flow)
