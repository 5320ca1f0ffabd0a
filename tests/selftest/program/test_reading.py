import json
import random
import subprocess
import sys

import numpy as np
import pytest
import torch

from harness import ModelFailure
from harness.program import Program, ScalarSpec, TensorSpec, compile_model, read_program
from tests.support.small_models import Accumulator, Calling, classifier, noise


def test_the_reader_agrees_with_executorchs_own(cmsis_program):
    from executorch.exir._serialize._program import deserialize_pte_binary

    plan = deserialize_pte_binary(cmsis_program.pte).program.execution_plan[0]
    method = read_program(cmsis_program.pte).method()
    assert (list(method.inputs), list(method.outputs)) == (plan.inputs, plan.outputs)
    assert list(method.planned_bytes) == plan.non_const_buffer_sizes[1:]
    for ours, theirs in zip(method.instructions, plan.chains[0].instructions, strict=True):
        operator = plan.operators[theirs.instr_args.op_index]
        assert ours.name == f"{operator.name}.{operator.overload}"
        assert list(ours.arguments) == theirs.instr_args.args
    for ours, theirs in zip(method.values, plan.values, strict=True):
        if isinstance(ours, TensorSpec):
            assert list(ours.shape) == theirs.val.sizes
            assert list(ours.dim_order) == list(theirs.val.dim_order)
        elif hasattr(theirs.val, "int_val"):
            assert ours == ScalarSpec(theirs.val.int_val)


def test_a_foreign_file_gives_its_flow_and_grids_but_no_reference(cmsis_program, float_program):
    foreign = read_program(cmsis_program.pte)
    assert (foreign.flow, read_program(float_program.pte).flow) == ("cmsis-nn", "float")
    assert foreign.method().values == cmsis_program.method().values
    assert not foreign.has_reference
    with pytest.raises(ModelFailure, match="expected="):
        foreign.reference(classifier()[1])


def test_instructions_carry_module_line_and_macs(float_program, cmsis_program):
    for program in (float_program, cmsis_program):
        conv, linear = (each for each in program.method().instructions if each.macs)
        assert (conv.module, conv.macs) == ("conv", 6 * 6 * 8 * (3 * 3 * 8))
        assert (linear.module, linear.macs) == ("fc", 72 * 16)
        file, line = conv.source.rsplit(":", 1)
        with open(file) as source:  # noqa: PTH123
            assert "self.conv(x)" in source.readlines()[int(line) - 1]


def test_constants_are_the_weights(float_program):
    weight = float_program.method().instructions[0].inputs[1]
    expected = classifier()[0].conv.weight.detach().numpy()
    np.testing.assert_array_equal(float_program.constant(weight), expected)


def test_a_scratch_buffer_is_neither_state_nor_input(cmsis_program):
    method = cmsis_program.method()
    conv = next(each for each in method.instructions if "conv2d" in each.name)
    tensors = {i for i in conv.arguments if isinstance(method.values[i], TensorSpec)}
    assert len(tensors - {*conv.inputs, *conv.outputs}) == 1
    assert method.state == ()


def test_state_is_found_with_its_initial_value():
    program = read_program(compile_model(Accumulator(), (noise(3),)).pte)
    (total,) = program.method().state
    assert program.constant(total).tolist() == [5, -3, 1]


def test_a_saved_program_loads_whole(cmsis_program, tmp_path):
    cmsis_program.save(tmp_path)
    loaded = Program.load(tmp_path)
    for attribute in ("pte", "name", "flow", "cpu", "methods", "versions", "delegated_operators"):
        assert getattr(loaded, attribute) == getattr(cmsis_program, attribute)


@pytest.mark.parametrize(
    ("change", "message"), [({"format": 2}, "later release"), ({"pte_sha256": "0"}, "another .pte")]
)
def test_notes_of_another_release_or_program_are_refused(float_program, tmp_path, change, message):
    float_program.save(tmp_path)
    notes = tmp_path / "program.json"
    notes.write_text(json.dumps(json.loads(notes.read_text()) | change))
    with pytest.raises(ModelFailure, match=message):
        Program.load(tmp_path)


def test_another_format_identifier_is_named(float_program):
    with pytest.raises(ModelFailure, match="format ET99"):
        read_program(float_program.pte.replace(b"ET12", b"ET99", 1))


@pytest.mark.parametrize("content", [b"", b"ET12", b"PK\x03\x04 a checkpoint, perhaps"])
def test_a_file_that_is_no_pte_is_refused(content):
    with pytest.raises(ModelFailure, match=r"is not a \.pte"):
        read_program(content)


def test_a_missing_or_oversized_file_is_refused_unread(tmp_path):
    with pytest.raises(ModelFailure, match="cannot be read"):
        read_program(tmp_path / "absent.pte")
    with (tmp_path / "huge.pte").open("wb") as file:
        file.truncate(10**10)
    with pytest.raises(ModelFailure, match="the limit for a program is 256,000,000"):
        read_program(tmp_path / "huge.pte")


def test_a_file_cut_short_is_refused(float_program):
    without_constants = compile_model(Calling(torch.exp), (noise(3),)).pte
    for pte in (float_program.pte, without_constants):
        for length in range(8, len(pte.rstrip(b"\0")), 37):
            with pytest.raises(ModelFailure, match="cut short"):
                read_program(pte[:length])


def test_damage_never_escapes_as_another_error(cmsis_program):
    generator, refused = random.Random(0), 0
    for _ in range(500):
        damaged = bytearray(cmsis_program.pte)
        for _ in range(generator.randint(1, 4)):
            damaged[generator.randrange(5000)] = generator.randrange(256)
        try:
            read_program(bytes(damaged))
        except ModelFailure:
            refused += 1
    assert refused > 50


def test_a_bundled_program_gives_its_cases(float_program):
    from executorch.devtools import BundledProgram
    from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
    from executorch.devtools.bundled_program.serialize import (
        serialize_from_bundled_program_to_flatbuffer,
    )
    from executorch.exir import to_edge

    x = noise(1, 2, 3, 4).to(memory_format=torch.channels_last)
    final = to_edge(torch.export.export(Calling(lambda x, n: x * n), (x, 3))).to_executorch()
    suite = MethodTestSuite("forward", [MethodTestCase((x, 3), (x * 3,))])
    bundle = serialize_from_bundled_program_to_flatbuffer(BundledProgram(final, [suite]))
    program = read_program(bundle)
    (case,) = program.bundled_cases
    assert (case.method, case.inputs[1], "aten::mul.out" in program.operators) == (
        "forward",
        3,
        True,
    )
    np.testing.assert_array_equal(case.inputs[0], x.numpy())
    np.testing.assert_array_equal(case.outputs[0], x.numpy() * 3)
    with pytest.raises(ModelFailure, match="cut short"):
        read_program(bundle[: len(bundle) // 2])


def test_reading_and_preparing_inputs_imports_no_torch(float_program, tmp_path):
    float_program.save(tmp_path)
    script = (
        "import sys, numpy; from harness.program import Program;"
        "Program.load(sys.argv[1]).prepare_inputs((numpy.zeros((1, 8, 8, 8), 'f4'),));"
        "print([name for name in ('torch', 'executorch') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "[]\n"
