"""What flows and programs both need of PyTorch's graphs, with the private names that takes."""

from __future__ import annotations

import importlib
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from torch.fx import GraphModule, Node
from torch.utils import _pytree

from harness._garbage import collecting_later
from harness._operator_names import short_name
from harness.errors import BenchFault

# Keys in node.meta["custom"], which export and the passes copy to the nodes they derive.
_ORIGIN_NUMBER = "hil_origin"
_ORIGIN_TEXT = "hil_place"


def flatten(value: Any) -> tuple[list[Any], Any]:
    return _pytree.tree_flatten(value)


def unflatten(values: list[Any], structure: Any) -> Any:
    return _pytree.tree_unflatten(values, structure)


def schema_arguments(operator: Any) -> list[Any]:
    return list(operator._schema.arguments)


def operator_name(target: Any) -> str:
    """As a .pte spells it. Empty for what is no operator, such as getitem."""
    schema = getattr(target, "_schema", None)
    return ".".join(filter(None, (schema.name, schema.overload_name))) if schema else ""


def short_name_of(node: object) -> str:
    return short_name(operator_name(node.target)) if isinstance(node, Node) else ""


def operator_nodes(module: GraphModule) -> Iterator[Node]:
    """In program order, with the branches of a condition before the condition itself."""
    for node in module.graph.nodes:
        if node.op == "call_function":
            for used in node.all_input_nodes:
                inner = getattr(module, str(used.target), None) if used.op == "get_attr" else None
                if isinstance(inner, GraphModule):
                    yield from operator_nodes(inner)
            yield node


def tag_origin(node: Node, number: int, text: str) -> None:
    tags = {_ORIGIN_NUMBER: number, _ORIGIN_TEXT: text}
    node.meta["custom"] = {**node.meta.get("custom", {}), **tags}


def origin_number(node: Node) -> int:
    """Which operator of the exported model this node came from, or -1."""
    return int(node.meta.get("custom", {}).get(_ORIGIN_NUMBER, -1))


def origin_text(node: Node) -> str:
    """That operator with its module and line, or empty."""
    return str(node.meta.get("custom", {}).get(_ORIGIN_TEXT, ""))


def times_written(tensor: torch.Tensor) -> int:
    return int(tensor._version)


def has_observers(module: torch.nn.Module) -> bool:
    return any(hasattr(each, "calculate_qparams") for each in module.modules())


@contextmanager
def quiet() -> Iterator[None]:
    """Drops upstream warnings, such as one for each GPU library that torchao cannot load."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    # With any handler here, as pytest adds one, PyTorch serializes every graph for its trace log.
    trace_log = logging.getLogger("torch.__trace")
    handlers = trace_log.handlers if os.environ.get("TORCH_TRACE") else []
    try:
        with warnings.catch_warnings(), patch.object(trace_log, "handlers", handlers):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


@contextmanager
def as_if_exporting() -> Iterator[None]:
    """So that a model which asks `torch.compiler.is_exporting()` takes export's path."""
    with patch.multiple(torch.compiler, _is_exporting_flag=True, _is_compiling_flag=True):
        yield


@contextmanager
def listing_operators_once() -> Iterator[None]:
    """PyTorch lists all its composite operators again for each namespace, in every decomposition.

    That is a third of the time of a small lowering, and the list does not change during one.
    """
    from torch._export import utils

    name = "_materialize_cpp_cia_ops"
    original = getattr(utils, name, None)
    with patch.object(utils, name, cache(original)) if original else nullcontext():
        yield


@cache
def import_compiler(modules: tuple[str, ...], hint: str) -> None:
    """Imports parts of ExecuTorch up front, so that a broken install is not blamed on a model."""
    try:
        with quiet(), collecting_later():
            for module in modules:
                importlib.import_module(module)
    except ImportError as error:
        message = f"ExecuTorch's compiler cannot be imported: {error}."
        raise BenchFault(message, hint=hint) from error
