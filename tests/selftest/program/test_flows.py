import copy
import io
import zipfile

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

from harness import ModelFailure, Unsupported
from harness.program import compile_model, read_program, run_kernel
from tests.support.small_models import Accumulator, Calling, classifier, noise, seeded

CHANNELS_LAST = (0, 2, 3, 1)


def input_spec(program):
    return program.method().values[program.method().inputs[0]]


def output_spec(program):
    return program.method().values[program.method().outputs[-1]]


@pytest.mark.parametrize("flow", ["float", "int8", "cmsis-nn"])
def test_compiling_leaves_the_module_its_inputs_and_the_generator_alone(flow, empty_cache):
    model = Calling(
        seeded(lambda: nn.Sequential(nn.ReLU(True), nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)))
    )
    before, x, generator = copy.deepcopy(model), noise(1, 3, 5, 5), torch.get_rng_state()
    compile_model(model, (x,), flow=flow).reference((x,))
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert model.training
    assert torch.equal(x, noise(1, 3, 5, 5))
    assert torch.equal(torch.get_rng_state(), generator)


def test_the_reference_is_of_the_module_as_it_was_compiled():
    model, inputs = classifier()
    program, expected = compile_model(model, inputs), model(*inputs).detach().numpy()
    nn.init.zeros_(model.fc.weight)
    np.testing.assert_array_equal(program.reference(inputs)[0][0], expected)


@pytest.mark.parametrize("flow", ["int8", "cmsis-nn"])
def test_a_quantized_reference_is_on_its_grid_and_near_the_float_one(flow):
    model, inputs = classifier()
    program = compile_model(model, inputs, flow=flow)
    steps = program.reference(inputs)[0][0] / output_spec(program).quantization.scale
    exact = model(*inputs).detach().numpy() / output_spec(program).quantization.scale
    np.testing.assert_allclose(steps, steps.round(), atol=1e-3)
    np.testing.assert_allclose(steps, exact, atol=6)


@pytest.mark.parametrize(
    ("tail", "on_grid"), [(lambda y: y.view(2, 4).t().clone(), True), (lambda y: y.cos(), False)]
)
def test_the_grid_follows_an_output_through_moves_but_not_through_arithmetic(tail, on_grid):
    import executorch.kernels.quantized  # noqa: F401
    import torchao.quantization.pt2e  # noqa: F401
    from executorch.exir import to_edge

    ops = torch.ops.quantized_decomposed
    model = Calling(lambda q: tail(ops.dequantize_per_tensor(q, 0.5, 3, -128, 127, torch.int8)))
    exported = torch.export.export(model, (torch.arange(8, dtype=torch.int8),))
    grid = output_spec(read_program(to_edge(exported).to_executorch().buffer)).quantization
    assert (grid and (grid.scale, grid.zero_point)) == ((0.5, 3) if on_grid else None)


def test_a_requantized_output_is_judged_in_the_coarser_step():
    model = Calling(lambda x: x.softmax(-1).view(2, 5))
    program = compile_model(model, (noise(1, 10) / 4,), flow="cmsis-nn")
    assert output_spec(program).quantization.scale == 1 / 256


@pytest.mark.parametrize("flow", ["int8", "cmsis-nn"])
def test_quantized_io_gives_the_same_steps_as_float_io(flow):
    model, inputs = classifier()
    integers = compile_model(model, inputs, flow=flow, quantized_io=True)
    grid = output_spec(read_program(integers.pte)).quantization
    assert (input_spec(integers).dtype, output_spec(integers).dtype) == ("int8", "int8")
    np.testing.assert_allclose(
        (integers.reference(inputs)[0][0].astype(int) - grid.zero_point) * grid.scale,
        compile_model(model, inputs, flow=flow).reference(inputs)[0][0],
        rtol=1e-6,
    )


def test_the_reference_keeps_state_within_a_sequence_only():
    ones = (torch.ones(3),)
    program = compile_model(Accumulator(), ones, methods={"negated": ones})
    for _ in range(2):
        assert [y.tolist() for (y,) in program.reference([ones, ones])] == [
            [12, -4, 4],
            [14, -2, 6],
        ]
    assert program.reference(ones, "negated")[0][0].tolist() == [-1, -1, -1]
    with pytest.raises(ModelFailure, match="Name one of: forward, negated"):
        program.method("negate")


def test_calibration_does_not_leak_into_the_initial_state():
    program = compile_model(Accumulator(), [(noise(3, seed=n),) for n in range(3)], flow="int8")
    assert program.constant(program.method().state[0]).tolist() == [5, -3, 1]


def test_a_written_input_comes_first_among_the_outputs():
    program = compile_model(Calling(lambda x, y: y.add_(x) * 2), (torch.ones(2), torch.ones(2)))
    outputs = program.reference((torch.ones(2), torch.ones(2)))[0]
    assert [y.tolist() for y in outputs] == [[2, 2], [4, 4]]
    assert len(program.method().outputs) == 2


def test_a_channels_last_example_keeps_its_layout_and_an_eager_reference():
    x = noise(1, 3, 4, 4).to(memory_format=torch.channels_last)
    program = compile_model(nn.ZeroPad2d(1), (x,))
    assert (input_spec(program).dim_order, program.reference_name) == (
        CHANNELS_LAST,
        "eager PyTorch",
    )
    padded = np.pad(x.numpy(), [(0, 0), (0, 0), (1, 1), (1, 1)])
    np.testing.assert_array_equal(program.reference((x,))[0][0], padded)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_one_channel_gets_the_layout_that_each_backend_needs(layout):
    model, x = seeded(lambda: nn.Conv2d(1, 8, 3)), noise(1, 1, 49, 10).to(memory_format=layout)
    for flow in ("float", "int8"):
        assert input_spec(compile_model(model, (x,), flow=flow)).dim_order == (0, 1, 2, 3)
    program = compile_model(model, (x,), flow="cmsis-nn")
    assert (len(program.delegated_operators), program.fallback_operators) == (1, ())


def test_one_kernel_is_computed_by_the_form_that_respects_the_layout():
    x = torch.tensor([1.0, 2, 3, 5]).view(1, 2, 1, 2).to(memory_format=torch.channels_last)
    program = compile_model(nn.ReLU(), (x,), flow="int8")
    quantize = program.method().instructions[0]
    (result,) = run_kernel(program, quantize, {quantize.inputs[0]: x.numpy()}).values()
    assert result.ravel().tolist() == [-77, -26, 25, 127]


@pytest.mark.parametrize("flow", ["float", "int8", "cmsis-nn"])
def test_kernel_by_kernel_gives_the_reference(flow):
    model, inputs = classifier()
    compiled = compile_model(model, inputs, flow=flow)
    program, method = read_program(compiled.pte), compiled.method()
    values = {method.inputs[0]: inputs[0].numpy()}
    for instruction in method.instructions:
        for view in set(instruction.inputs) & set(method.views):
            values[view] = values[method.views[view]].reshape(method.values[view].shape)
        values |= run_kernel(program, instruction, values)
    expected = compiled.reference(inputs)[0][0]
    np.testing.assert_allclose(values[method.outputs[0]], expected, atol=1e-5)


@pytest.mark.parametrize("groups", [1, 4])
def test_a_dilated_convolution_has_its_lowered_reference(groups):
    model, inputs = (
        seeded(lambda: nn.Conv2d(4, 4, 3, dilation=2, groups=groups)),
        (noise(1, 4, 8, 8),),
    )
    program = compile_model(model, inputs, flow="cmsis-nn", accelerated=True)
    np.testing.assert_allclose(program.reference(inputs)[0][0], model(*inputs).detach(), atol=0.05)
    assert program.reference_name == "the lowered edge program"


def test_scratch_buffers_are_sized_for_the_named_cpu(cmsis_program):
    other = compile_model(*classifier(), flow="cmsis-nn", cpu="cortex-m55")
    assert (cmsis_program.cpu, other.cpu) == ("cortex-m33", "cortex-m55")
    assert other.method().values != cmsis_program.method().values


def test_attention_that_falls_back_is_listed_and_fails_its_expectation():
    model = Calling(lambda q: (q @ q.transpose(-1, -2)).softmax(-2).cumsum(-1))
    program = compile_model(model, (noise(1, 4, 8),), flow="cmsis-nn")
    assert "aten::_softmax.out" in program.fallback_operators
    with pytest.raises(ModelFailure, match="softmax fell back to the CPU"):
        program.assert_accelerated(["softmax"])
    with pytest.raises(ModelFailure, match=r"cumsum\.out fell back"):
        program.assert_accelerated()


def test_operators_answer_to_each_of_their_names_and_to_no_other(cmsis_program):
    cmsis_program.assert_accelerated(["conv2d", "aten.linear.default", "relu", "quantized_conv2d"])
    with pytest.raises(ModelFailure, match="conv2d was accelerated"):
        cmsis_program.assert_accelerated(not_names=["conv2d"])
    for keyword in ("names", "not_names"):
        with pytest.raises(ModelFailure, match="there is no operator 'conv'"):
            cmsis_program.assert_accelerated(**{keyword: "conv"})


def test_the_etrecord_holds_the_edge_program(cmsis_program):
    with zipfile.ZipFile(io.BytesIO(cmsis_program.etrecord())) as record:
        assert any(name.startswith("edge_dialect_exported_program") for name in record.namelist())


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"model": Calling(lambda x: x if x.sum() > 0 else -x)}, Unsupported, "does not export"),
        ({"model": torch.exp}, ModelFailure, "not a torch.nn.Module"),
        ({"flow": "int4"}, ModelFailure, "Use one of: float, int8, cmsis-nn, neutron"),
        ({"quantized_io": True}, ModelFailure, "needs a quantized flow"),
        ({"methods": {"decode": ()}}, ModelFailure, "has no method 'decode'"),
        ({"dynamic_shapes": (({0: Dim("n")},),)}, Unsupported, "no upper bound"),
        ({"flow": "cmsis-nn", "cpu": "cortex-a53"}, ModelFailure, "cortex-a53"),
        ({"flow": "int8", "calibration": [(noise(2, 3),)]}, ModelFailure, "Calibration sample 0"),
        ({"flow": "int8", "calibration": (noise(3) / 0,)}, Unsupported, "NaN or infinite"),
    ],
)
def test_a_bad_request_gets_one_clear_message(options, kind, message):
    with pytest.raises(kind, match=message) as raised:
        compile_model(**{"model": Calling(torch.tanh), "inputs": (noise(3),), **options})
    assert raised.value.hint
    assert len(str(raised.value)) < 1000
