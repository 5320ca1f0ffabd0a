import io
import zipfile

import numpy as np
import pytest
import torch
from torch.export import Dim

from harness import ModelFailure
from harness.program import (
    DTYPE_CODES,
    as_samples,
    compile_model,
    load_inputs,
    resize_chain,
    to_numpy,
    to_torch,
)
from tests.support.small_models import Calling, classifier, noise

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def dynamic():
    shapes = (({0: Dim("rows", min=2, max=8)}, None),)
    return compile_model(Calling(lambda x, n: x * n), (noise(4, 3), 2), dynamic_shapes=shapes)


@pytest.mark.parametrize("dtype", DTYPE_CODES)
def test_every_dtype_crosses_between_torch_and_numpy(dtype):
    tensor = torch.tensor([[0, 1, 2], [3, 4, 6]]).to(getattr(torch, dtype)).t()
    array = to_numpy(tensor)
    assert array.dtype.name == dtype
    assert array.tolist() == to_torch(array).tolist() == tensor.tolist()


def test_any_strides_and_byte_order_give_the_same_input(dynamic):
    for x in (X, np.asfortranarray(X), X.astype(">f4"), torch.tensor(X.T.copy()).t()):
        array, scalar = dynamic.prepare_inputs((x, 2))
        assert (array.tobytes(), array.flags.c_contiguous, scalar) == (X.tobytes(), True, None)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ((X,), "takes 2 input.* was given 1"),
        ((X.astype("f8"), 2), "is float64, and the program takes float32"),
        ((X[0], 2), r"shape \(3,\)"),
        ((noise(9, 3), 2), "dimension 0 is 9, past its upper bound of 8"),
        ((noise(1, 3), 2), "dimension 0 is 1, past its lower bound of 2"),
        ((noise(4, 2), 2), "dimension 1 is 2, and the program takes 3"),
        ((torch.zeros(1, 3).expand(10**12, 3), 2), "upper bound"),
        ((X, 3), "export fixed it to 2"),
        ((1.5, 2), "is a float, and the program takes a tensor"),
    ],
)
def test_a_wrong_sample_is_refused_with_the_reason(dynamic, sample, message):
    with pytest.raises(ModelFailure, match=message):
        dynamic.prepare_inputs(sample)


@pytest.mark.parametrize("inputs", [[], [X], "x.npy", {"x": X}, None])
def test_what_is_no_sample_is_refused(inputs):
    with pytest.raises(ModelFailure, match=r"such as \(x,\)"):
        as_samples(inputs)


def test_the_resize_chain_visits_both_bounds(dynamic, float_program):
    chain = resize_chain(dynamic, (noise(4, 3), 2))
    assert [(x.shape, n) for x, n in chain] == [((rows, 3), 2) for rows in (5, 2, 8, 5)]
    assert not np.array_equal(chain[0][0], chain[3][0])
    with pytest.raises(ModelFailure, match="no dynamic dimension"):
        resize_chain(float_program, classifier()[1])


def test_floats_are_quantized_for_integer_inputs_as_pytorch_does():
    model, (x,) = classifier()
    program = compile_model(model, (x,), flow="int8", quantized_io=True)
    grid = program.method().values[program.method().inputs[0]].quantization
    expected = torch.ops.quantized_decomposed.quantize_per_tensor(
        x * 2, grid.scale, grid.zero_point, -128, 127, torch.int8
    )
    (prepared,) = program.prepare_inputs((x * 2,))
    np.testing.assert_array_equal(prepared, expected.numpy(), strict=True)
    np.testing.assert_array_equal(program.prepare_inputs((prepared,))[0], prepared)
    with pytest.raises(ModelFailure, match="NaN"):
        program.prepare_inputs((x * torch.nan,))


SAVERS = {
    "npy": lambda file: np.save(file, X),
    "big-endian": lambda file: np.save(file, X.astype(">f4")),
    "fortran": lambda file: np.save(file, np.asfortranarray(X)),
    "npz": lambda file: np.savez_compressed(file, x=X),
    "pt": lambda file: torch.save(torch.tensor(X), file),
    "pt-dict": lambda file: torch.save({"x": torch.tensor(X, requires_grad=True)}, file),
    "old-pt": lambda file: torch.save(
        [torch.tensor(X)], file, _use_new_zipfile_serialization=False
    ),
}


@pytest.mark.parametrize("kind", SAVERS)
def test_each_kind_of_input_file_gives_the_same_array(tmp_path, kind):
    path = tmp_path / "entrée 1.BIN"
    with path.open("wb") as file:
        SAVERS[kind](file)
    (array,) = load_inputs(path)
    np.testing.assert_array_equal(array, X, strict=True)


def test_the_arrays_of_an_npz_keep_their_order(tmp_path):
    np.savez(tmp_path / "x.npz", *np.arange(12))
    assert [int(array) for array in load_inputs(tmp_path / "x.npz")] == list(range(12))


@pytest.mark.parametrize("suffix", ["npy", "npz", "pt"])
def test_pickled_code_is_never_run(tmp_path, suffix):
    witness, path = tmp_path / "ran", tmp_path / f"x.{suffix}"

    class Touching:
        def __reduce__(self):
            return witness.touch, ()

    if suffix == "pt":
        torch.save(Touching(), path)
    else:
        (np.save if suffix == "npy" else np.savez)(path, np.array([Touching()]))
    with pytest.raises(ModelFailure, match="objects"):
        load_inputs(path)
    assert not witness.exists()


def npy_header(shape):
    stream = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"1,2,3\n", "not a .npy, .npz or .pt"),
        (b"PK\x03\x04", "cannot be used"),
        (npy_header((4,)) + bytes(7), "cut short"),
        (npy_header((10**6, 10**6)), "the limit is 256,000,000"),
    ],
)
def test_a_bad_input_file_is_refused_with_the_reason(tmp_path, content, message):
    (tmp_path / "x.npy").write_bytes(content)
    with pytest.raises(ModelFailure, match=message):
        load_inputs(tmp_path / "x.npy")


def test_a_damaged_compressed_file_is_called_damaged(tmp_path):
    np.savez_compressed(file := tmp_path / "x.npz", x=np.arange(300.0))
    content = file.read_bytes()
    file.write_bytes(content[:55] + b"\xff" * 10 + content[65:])
    with pytest.raises(ModelFailure, match="cannot be read: its compressed data is damaged"):
        load_inputs(file)


def test_an_archive_is_measured_as_it_would_unpack(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.program.samples._files.MAX_INPUT_FILE_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in "abc":
            archive.writestr(f"{name}.npy", npy_header((1000,)) + bytes(4000))
    with pytest.raises(ModelFailure, match="the limit is 10,000"):
        load_inputs(tmp_path / "x.npz")
