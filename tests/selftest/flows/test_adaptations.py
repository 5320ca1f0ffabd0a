"""Each adaptation gives an equal model, applies only at its trigger, and is judged."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from harness import Mismatch, ModelFailure, Unsupported
from harness.flows import Flow, find_flow
from harness.flows._adaptations import conv1d, rewrite, tables
from harness.program import Program, compile_model
from harness.run import open_board
from harness.verdict import check
from tests.support.labs import needs_m33_runtime
from tests.support.small_models import Calling, WithLayers, noise, seeded

SIGNAL, IMAGE, SEQUENCE = (2, 4, 11), (2, 4, 5, 6), (3, 2, 4)


def norm(kind, channels, **options):
    layer = kind(channels, **options)
    for each in (*layer.parameters(), layer.running_mean, layer.running_var):
        each.data.uniform_(0.5, 1.5)
    return layer


def using(function, make):
    return WithLayers(lambda m, *inputs: function(m.layer, *inputs), layer=make)


def written_later(layer, x):
    y = layer(x)
    z = y.relu()
    y.add_(1)
    return y, z


def with_view_before(x):
    y = x + 1
    part = y[0]
    y.relu_()
    return part


def transposed(*sizes, **options):
    return lambda: nn.ConvTranspose2d(4, 6, *sizes, **options)


# The adaptation, the model, the shapes of its inputs, and the operator that must be gone.
REWRITES = [
    ("copies", lambda: nn.Sequential(nn.Dropout(), nn.Tanh()), [SIGNAL], "dropout"),
    ("in-place", lambda: Calling(lambda x: x.neg().add_(x).relu_()), [SIGNAL], "_.default"),
    ("weights", lambda: using(lambda m, x: x @ m.weight, nn.Linear(3, 11)), [SIGNAL], "matmul"),
    (
        "padding",
        lambda: nn.Conv2d(4, 4, (2, 3), padding="same", dilation=(3, 1)),
        [IMAGE],
        "padding",
    ),
    ("padding", lambda: nn.Conv1d(4, 4, 3, 2, padding="valid"), [SIGNAL], "padding"),
    (
        "padding",
        lambda: using(lambda m, x: m(x)[..., :-4], nn.Conv1d(4, 4, 3, 1, 4, 2)),
        [SIGNAL],
        "slice",
    ),
    ("recurrent", lambda: nn.GRU(4, 5, 2, bidirectional=True), [SEQUENCE], "gru"),
    ("recurrent", lambda: nn.GRU(4, 5, bias=False, batch_first=True), [SEQUENCE, (1, 3, 5)], "gru"),
    ("recurrent", lambda: nn.GRU(4, 5), [(3, 4)], "gru"),
    ("recurrent", lambda: nn.LSTM(4, 5, 2, proj_size=3, bidirectional=True), [SEQUENCE], "lstm"),
    (
        "recurrent",
        lambda: using(lambda m, x, *state: m(x, state), nn.LSTM(4, 5, 2, False)),
        [SEQUENCE, (2, 2, 5), (2, 2, 5)],
        "lstm",
    ),
    ("recurrent", lambda: nn.RNN(4, 5, nonlinearity="relu"), [SEQUENCE], "rnn"),
    ("recurrent", lambda: nn.GRUCell(4, 5), [(2, 4), (2, 5)], "gru"),
    ("recurrent", lambda: nn.LSTMCell(4, 5, bias=False), [(2, 4)], "lstm"),
    ("recurrent", lambda: nn.RNNCell(4, 5), [(4,), (5,)], "rnn"),
    ("attention", lambda: Calling(functional.scaled_dot_product_attention), [IMAGE] * 3, "scaled"),
    (
        "conv1d",
        lambda: nn.Sequential(
            nn.Conv1d(4, 6, 3, 2, 1, 2, 2),
            norm(nn.BatchNorm1d, 6),
            nn.ConstantPad1d((2, 0), 1.0),
            nn.MaxPool1d(2),
            nn.AvgPool1d(2, 1, 1),
            nn.AdaptiveAvgPool1d(2),
        ),
        [SIGNAL],
        "1d",
    ),
    (
        "conv1d",
        lambda: using(lambda m, x: (m(x) * x[0, :, :1] + x).mean(-1), nn.Conv1d(4, 4, 1)),
        [SIGNAL],
        "1d",
    ),
    ("conv1d", lambda: nn.ConvTranspose1d(4, 2, 3, 2, 1, 1), [(4, 11)], "1d"),
    ("transposed-convolutions", transposed(3, 2, 1, 1, bias=False), [IMAGE], "transpose2d"),
    (
        "transposed-convolutions",
        transposed((5, 1), (3, 2), (2, 0), groups=2),
        [IMAGE],
        "transpose2d",
    ),
    (
        "transposed-convolutions",
        lambda: nn.Sequential(transposed(4, 2, 1)(), norm(nn.BatchNorm2d, 6), nn.ReLU6()),
        [IMAGE],
        "batch_norm",
    ),
    ("batch-norms", lambda: norm(nn.BatchNorm2d, 4, affine=False), [IMAGE], "batch_norm"),
    (
        "batch-norms",
        lambda: nn.Sequential(nn.Linear(11, 3), norm(nn.BatchNorm1d, 4)),
        [SIGNAL],
        "batch_norm",
    ),
    ("pools", lambda: Calling(lambda x: (x.mean(2), x.mean(-1, True))), [IMAGE], "mean"),
    ("pools", lambda: Calling(lambda x: x.amax((2, 3))), [IMAGE], "amax"),
    (
        "pools",
        lambda: nn.Sequential(nn.AdaptiveAvgPool2d((5, 2)), nn.AdaptiveMaxPool2d(1)),
        [IMAGE],
        "adaptive",
    ),
    (
        "pools",
        lambda: nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1, ceil_mode=True)),
        [IMAGE],
        "True",
    ),
    (
        "shuffles",
        lambda: nn.Sequential(nn.PixelShuffle(2), nn.PixelUnshuffle(2), nn.ChannelShuffle(2)),
        [IMAGE],
        "shuffle",
    ),
    (
        "shuffles",
        lambda: Calling(lambda x: x.permute(5, 3, 1, 4, 0, 2)),
        [(2, 3, 2, 3, 2, 3)],
        "[5, 3",
    ),
    ("conv1d", lambda: nn.AdaptiveMaxPool1d(1), [SIGNAL], "pool1d"),
    ("views", lambda: Calling(lambda x: x.unflatten(1, (2, 2))), [IMAGE], "unflatten"),
    ("broadcasts", lambda: Calling(lambda x, y: x - y), [IMAGE, (5, 1)], "expand"),
    (
        "slices",
        lambda: Calling(lambda x: (*x.chunk(3, -1), *x.unbind(), x[:, -1])),
        [SIGNAL],
        "chunk",
    ),
    ("activations", lambda: nn.Sequential(nn.Conv2d(4, 4, 1), nn.SiLU()), [IMAGE], "silu"),
]
LEFT_ALONE = [
    ("transposed-convolutions", transposed(2, 2), [IMAGE]),
    ("in-place", lambda: nn.Sequential(nn.MaxPool2d(2), nn.ReLU(inplace=True)), [IMAGE]),
    ("in-place", lambda: Calling(with_view_before), [SIGNAL]),
    ("in-place", lambda: Calling(lambda x: x.add_(1)), [SIGNAL]),
    ("conv1d", lambda: using(written_later, nn.Conv1d(4, 4, 1)), [SIGNAL]),
    ("batch-norms", lambda: nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)), [IMAGE]),
    ("pools", lambda: nn.MaxPool2d(2, ceil_mode=True), [IMAGE]),
    ("pools", lambda: nn.AdaptiveAvgPool2d(2), [IMAGE]),
    ("shuffles", lambda: Calling(lambda x: x.transpose(1, 3)), [IMAGE]),
]


def adapted(name, make, shapes):
    model, inputs = seeded(make).eval(), tuple(noise(*x, seed=n) for n, x in enumerate(shapes))
    graph = torch.export.export(model, inputs).module(check_guards=False)
    return model, inputs, graph, rewrite(graph, [name], lambda *_: None)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("name", "make", "shapes", "gone"), REWRITES)
def test_the_model_stays_equal(name, make, shapes, gone):
    model, inputs, graph, applied = adapted(name, make, shapes)
    assert applied == [name]
    calls = (each for each in graph.graph.nodes if each.op == "call_function")
    assert not [
        each
        for each in calls
        if gone in f"{each.target}{[a for a in each.args if not isinstance(a, torch.fx.Node)]}"
    ]
    torch.testing.assert_close(graph(*inputs), model(*inputs))


@pytest.mark.parametrize(("name", "make", "shapes"), LEFT_ALONE)
def test_without_its_trigger_it_changes_nothing(name, make, shapes):
    assert adapted(name, make, shapes)[3] == []


def network():
    layers = nn.Conv1d(4, 8, 3), nn.LeakyReLU(), nn.Conv1d(8, 4, 3)
    return seeded(lambda: nn.Sequential(*layers)), (noise(1, 4, 12),)


def test_a_program_lists_what_applied_and_keeps_the_layers(tmp_path):
    program = compile_model(*network(), flow="cmsis-nn", adapt=True, accelerated=True)
    assert program.adaptations == ("conv1d", "channels-last", "tables", "unused-constants")
    kernels = [(x.name, x.module) for x in program.method().instructions if not x.is_glue]
    assert [layer for _, layer in kernels] == ["0", "1", "2"]
    program.save(tmp_path)
    assert Program.load(tmp_path).adaptations == program.adaptations


def test_names_choose_some_and_it_is_off_by_default():
    assert find_flow("cmsis-nn").adaptations == ()
    assert find_flow("cmsis-nn").with_options(adapt="tables, conv1d").adaptations == (
        "conv1d",
        "tables",
    )
    assert find_flow("neutron").with_options(adapt=["tables", "slices"]).adaptations == ("slices",)
    with pytest.raises(ModelFailure, match=r"(?s)no adaptation 'conv2d'.*conv1d"):
        compile_model(*network(), flow="cmsis-nn", adapt=["conv2d"])
    with pytest.raises(ModelFailure, match="its adapt= would not be used"):
        Flow("mine", base="cmsis-nn", lower=lambda program: program, options={"adapt": True})


def failure_of(program, inputs):
    with open_board("native") as board:  # A link before the board fails.
        return check(board, program, inputs).failure


def test_a_wrong_rewrite_is_blamed_by_name(monkeypatch):
    right = conv1d._reshaped

    def flipping(editor, tensor, sizes):
        if editor.is_constant(tensor):
            return editor.constant(editor.value(tensor).flip(-1).reshape(sizes))
        return right(editor, tensor, sizes)

    monkeypatch.setattr(conv1d, "_reshaped", flipping)
    model, inputs = network()
    failure = failure_of(compile_model(model, inputs, flow="cmsis-nn", adapt=True), inputs)
    assert isinstance(failure, Mismatch)
    assert (failure.cause.wrong_pass, failure.cause.layer) == ("the adaptation conv1d", "0")
    assert not failure.cause.known_bug


def test_a_wrong_table_is_blamed_by_name(monkeypatch):
    right = tables._Chain.table
    monkeypatch.setattr(tables._Chain, "table", lambda chain: right(chain).roll(20))
    model, inputs = network()
    failure = failure_of(compile_model(model, inputs, flow="cmsis-nn", adapt=True), inputs)
    assert failure.cause.wrong_pass == "the adaptation tables"


def test_an_adaptation_that_raises_is_blamed_by_name(monkeypatch):
    monkeypatch.setattr(conv1d, "_window", None)
    with pytest.raises(Unsupported, match="adaptation conv1d failed"):
        compile_model(*network(), flow="cmsis-nn", adapt=True)


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 8)
        self.register_buffer("h", torch.full((1, 1, 8), 0.1))

    def forward(self, x):
        y, h = self.gru(x, self.h)
        self.h.copy_(h)
        return y


def beside_signed(m, x):
    return m.b(torch.cat([m.a(x).relu(), x], 1))


def product_of_layers(m, x):
    return torch.bmm(m.a(x).softmax(-1), m.a(x).transpose(1, 2))


ON_THE_BOARD = {
    "state": (Streaming, (1, 1, 4)),
    "clamps": (
        lambda: WithLayers(beside_signed, a=nn.Conv2d(4, 4, 1), b=nn.Conv2d(8, 4, 1)),
        (1, 4, 5, 5),
    ),
    "int8-types": (lambda: WithLayers(product_of_layers, a=nn.Linear(6, 6)), (1, 6, 6)),
    "tables": (
        lambda: nn.Sequential(nn.Linear(6, 8), nn.Hardswish(), nn.Sigmoid(), nn.Hardtanh(0.5, 0.6)),
        (4, 6),
    ),
    "transposed-convolutions": (transposed(3, 2, 1, 1), (1, 4, 5, 5)),
}


def test_a_dynamic_tensor_gets_no_table():
    shapes = ({0: torch.export.Dim("rows", max=4)},)
    options = {"flow": "cmsis-nn", "adapt": True, "accelerated": False}
    model = nn.Sequential(nn.ELU())
    assert "tables" in compile_model(model, noise(4, 8), **options).adaptations
    assert not compile_model(model, noise(4, 8), dynamic_shapes=shapes, **options).adaptations


@needs_m33_runtime
@pytest.mark.parametrize("name", ON_THE_BOARD)
def test_it_passes_on_the_board(name):
    make, shape = ON_THE_BOARD[name]
    samples = [(noise(*shape, seed=seed),) for seed in range(3)]
    program = compile_model(seeded(make), samples, flow="cmsis-nn", adapt=True)
    assert name in program.adaptations
    with open_board("qemu-m33") as board:
        check(board, program, samples).raise_on_mismatch()
