"""A .pt2 is data. The code that these files carry only makes an empty folder."""

import io
import json
import os
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.export import Dim

from harness import ModelFailure
from harness.program import exported_example
from harness.program._models import find_model

GRAPH = "models/model.json"
WEIGHTS = "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/model_constants_config.json"
CODE = "__import__('os').mkdir('marker')"


class Varied(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({"größe-1 a": nn.Linear(4, 4)})
        self.register_buffer("total", torch.zeros(4))
        self.table = torch.arange(4.0)

    def forward(self, target, metadata, *, mode, gain):
        y = self.layers["größe-1 a"](target) * metadata["a key"] + self.table
        with torch.no_grad():
            self.total.add_(y.sum(0))
        y = torch.cond(y.sum() > 0, torch.sin, torch.cos, (y,)).clamp(min=-torch.inf)
        y = nn.functional.gelu(y, approximate=mode).reshape(2 * y.shape[0], 2)
        return {"user's": y[: y.shape[0] // 2] * gain, "total": self.total.clone()}


def inputs(rows):
    return (torch.randn(rows, 4), {"a key": torch.ones(4)}), {"mode": "tanh", "gain": 2.0}


@pytest.fixture(scope="module")
def parts():
    shapes = {"target": {0: Dim("n", min=2, max=8)}, "metadata": {"a key": None}}
    shapes |= {"mode": None, "gain": None}
    exported = torch.export.export(Varied(), *inputs(3), dynamic_shapes=shapes)
    torch.export.save(exported, content := io.BytesIO())
    with zipfile.ZipFile(content) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "sent_along.py").write_text(CODE)

    def write(parts):
        with zipfile.ZipFile("model.pt2", "w") as archive:
            for name, content in parts.items():
                archive.writestr(f"any/{name}", content)
        return "model.pt2"

    return write


def test_a_model_loads_as_pytorch_loads_it(parts, written):
    ours, theirs = find_model(file := written(parts)).model, torch.export.load(file)
    assert ours.graph_module.code == theirs.graph_module.code
    assert str(ours.range_constraints) == str(theirs.range_constraints)
    arguments, keywords = inputs(5)
    results = [each.module()(*arguments, **keywords) for each in (ours, theirs)]
    torch.testing.assert_close(*results, atol=0, rtol=0)
    assert torch.equal(exported_example(file)[0], theirs.example_inputs[0][0])


class Marker:
    def __reduce__(self):
        return os.mkdir, ("marker",)


def pickled():
    torch.save(Marker(), content := io.BytesIO())
    return content.getvalue()


def replacing(old, new, *names):
    def change(parts):
        quoted = json.dumps(new)[1:-1].encode()
        assert all(old.encode() in parts[name] for name in names or [GRAPH])
        return {name: parts[name].replace(old.encode(), quoted) for name in names or [GRAPH]}

    return change


def editing(edit):
    def change(parts):
        edit(graph := json.loads(parts[GRAPH]))
        return {GRAPH: json.dumps(graph)}

    return change


def signature(graph):
    return graph["graph_module"]["module_call_graph"][0]["signature"]


def returning(kind, context):
    nesting = [1, {"type": kind, "context": context, "children_spec": []}]
    return editing(lambda graph: signature(graph).update(out_spec=json.dumps(nesting)))


def as_pickle(index, path_name, content):
    def change(parts):
        config = json.loads(parts[index])
        next(iter(config["config"].values())).update(use_pickle=True, path_name=path_name)
        return {index: json.dumps(config), f"{Path(index).parent}/{path_name}": content}

    return change


FACTORY = {"default_factory_module": "sent_along", "default_factory_name": "x", "dict_context": []}
ENUM = json.dumps([{"__enum__": True, "fqn": "sent_along:X", "name": "A"}])
PARAMETERS = [f"target={CODE}", "metadata=0", "mode=0", "gain=0"]
REFUSED = {
    "sample inputs": lambda _: {"data/sample_inputs/model.pt": pickled()},
    "weight": as_pickle(WEIGHTS, "weight_9", pickled()),
    "constant": as_pickle(CONSTANTS, "tensor_9", pickled()),
    "object": as_pickle(CONSTANTS, "opaque_obj_0", b"cos\nmkdir\n(Vmarker\ntR."),
    "size": replacing("Symbol(", f"{CODE} or Symbol("),
    "string in a size": replacing("Integer(2)", f"Max({CODE!r}, 2)"),
    "parameter": editing(lambda graph: signature(graph).update(forward_arg_names=PARAMETERS)),
    "name of a buffer": replacing(".bias", f'.a"+str({CODE})+"', GRAPH, WEIGHTS),
    "name of a node": replacing("gelu", f"{CODE};gelu"),
    "keyword": replacing('gain\\\\\\"', f"'+str({CODE})+'\\\""),
    "function": replacing("torch.ops.aten.sin.default", "torch.os.mkdir"),
    "operator on files": replacing("aten.sin.default", "aten.from_file.default"),
    "factory": returning("collections.defaultdict", FACTORY),
    "enum": returning("builtins.dict", ENUM),
}
IGNORED = {
    "guard": editing(lambda graph: graph.update(guards_code=[f"{CODE} is None"])),
    "weights of an older layout": lambda _: {"data/weights/model.pt": pickled()},
    "second model": lambda parts: {
        "models/other.json": parts[GRAPH],
        "data/sample_inputs/other.pt": b"",
        "data/weights/other.pt": pickled(),
        "data/constants/other.pt": pickled(),
    },
}


@pytest.mark.parametrize("where", REFUSED)
def test_code_is_refused(parts, written, where):
    with pytest.raises(ModelFailure, match="could run code"):
        find_model(written(parts | REFUSED[where](parts)))
    assert not Path("marker").exists()


@pytest.mark.parametrize("where", IGNORED)
def test_code_that_the_model_does_not_need_is_left_out(parts, written, where):
    arguments, keywords = inputs(3)
    find_model(written(parts | IGNORED[where](parts))).model.module()(*arguments, **keywords)
    assert not Path("marker").exists()
