"""The JSON of a .pt2's graph, checked so that none of its text can become code.

PyTorch writes the graph's names into Python source, evaluates its sizes and guards, imports the
modules that its containers name, and calls whatever a node names. So every string must be an
identifier, unless its field has a rule of its own here.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

# The keys of these are names, and not fields.
_MAPS = {
    "tensor_values",
    "sym_int_values",
    "sym_bool_values",
    "sym_float_values",
    "as_string_to_argument",
    "opset_version",
    "range_constraints",
    "treespec_namedtuple_fields",
}
# PyTorch only shows these. It looks others up as attributes of its modules.
_KEPT_METADATA = ("stack_trace", "nn_module_stack", "torch_fn", "custom")
_FUNCTION = re.compile(
    r"_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|abs|[lr]shift"
    r"|eq|ne|[lg][te]|and_|or_|not_)"
    r"|math\.(ceil|floor|trunc)"
    r"|torch\._?sym_(int|float|ite|max|min|not|sqrt|sum)"
    r"|torch\.ops\.higher_order\.(cond|while_loop|map_impl|scan|associative_scan|out_dtype"
    r"|wrap_with_set_grad_enabled|wrap_with_autocast|auto_functionalized|auto_functionalized_v2)"
)
# PyTorch's operators that reach files, the network or Python's objects.
_NO_ARITHMETIC = re.compile(
    r"aten::(from_file|_print)\b.*"
    r"|(_?c10d\w*|_dtensor|symm_mem|debug\w*|profiler|inductor\w*|export|static_runtime)::.*"
)
_LITERAL = re.compile(r"\b(Symbol\('[a-z]+\d+'|Float\('[-+.e\d]+')(?=[,)])", re.ASCII)
_WORD_OF_A_SIZE = re.compile(
    r"\d+|[a-z]{1,3}\d+|[tT]rue|[fF]alse|oo|int_oo|integer|real|precision|(non)?(positive|negative)"
    r"|Integer|Rational|Add|Mul|Pow|Max|Min|Abs|Mod|PythonMod|(Floor|Ceil|Clean)Div|[LR]Shift"
    r"|(Int|Float)TrueDiv|(Floor|Ceil|Trunc|Round)ToInt|(Trunc)?ToFloat|RoundDecimal|PowByNatural"
    r"|FloatPow|floor|ceiling|ModularIndexing|Where|Identity|IsNonOverlappingAndDenseIndicator"
    r"|And|Or|Not|Equality|Unequality|(Strict)?(Less|Greater)Than|Piecewise|ExprCondPair"
    r"|OpaqueUnaryFn_sqrt"
)


class NotPlainData(ValueError):
    """Opening the file as PyTorch does could run code."""


def plain(value: Any, field: str = "", *, in_node: bool = False) -> Any:
    """The same JSON, without its guards and the metadata that PyTorch would look up."""
    if field in ("as_custom_obj", "custom_obj") or (field == "custom_obj_values" and value):
        raise NotPlainData("it holds a custom object")
    if field == "guards_code":
        return []
    if field == "metadata":
        return {key: str(value[key]) for key in _KEPT_METADATA if key in value}
    if isinstance(value, list):
        return [plain(each, field, in_node=in_node) for each in value]
    if isinstance(value, dict) and field in _MAPS:
        return {require_text(key): plain(each) for key, each in value.items()}
    if isinstance(value, dict):
        in_node = field == "nodes" or (in_node and field != "graph")
        return {key: plain(each, key, in_node=in_node) for key, each in value.items()}
    # An operator's own strings, such as the message of an assertion, are written with repr.
    if isinstance(value, str) and not (in_node and field in ("as_string", "as_strings")):
        _RULES.get(field, _require_identifier)(value)
    return value


def require_text(text: str) -> str:
    """Refuses a layer's path or a key that is no plain text, since PyTorch puts it into code."""
    if not text.isprintable() or re.search(r"""["'\\]|(^|\.)__\w+__(\.|$)""", text):
        raise NotPlainData(f"{text[:80]!r} is no plain name")
    return text


def _require_identifier(text: str) -> None:
    if text and not text.isidentifier():
        raise NotPlainData(f"{text[:80]!r} is no plain name")


def _require_operator(target: str) -> None:
    import torch

    if _FUNCTION.fullmatch(target):
        return
    parts = re.fullmatch(r"torch\.ops\.(\w+)\.(\w+)\.(\w+)", target)
    name = "{}::{}.{}".format(*parts.groups()).removesuffix(".default") if parts else ""
    if not name or _NO_ARITHMETIC.fullmatch(name):
        raise NotPlainData(f"it calls {target[:80]!r}, which is no operator on tensors")
    # TorchScript's own operators, of which one writes files, are not in the dispatcher.
    if not torch._C._dispatch_has_kernel(name):
        raise ValueError(f"it calls {name}, and no such operator on tensors is registered")


def _require_size(expression: str) -> None:
    """SymPy evaluates it, and evaluates any string in it again."""
    rest = _LITERAL.sub("(", expression)
    is_arithmetic = re.fullmatch(r"[\w()+\-*/,= ]*", rest, re.ASCII)
    if not is_arithmetic or not all(map(_WORD_OF_A_SIZE.fullmatch, re.findall(r"\w+", rest))):
        raise NotPlainData(f"the size {expression[:80]!r} is no plain arithmetic")


def _require_containers(text: str, require_key: Callable[[str], object] = str) -> None:
    """How the outputs or the inputs are nested."""
    pending = [json.loads(text)[1]]
    while pending:
        container = pending.pop()
        _require_keys(_keys(container), require_key)
        pending += container["children_spec"]


def _require_arguments(text: str) -> None:
    """Refuses an argument tree whose keys or keywords would be code in PyTorch's guards."""
    _require_containers(text, require_text)
    for keywords in json.loads(text)[1]["children_spec"][1:]:
        for name in _keys(keywords) or ():
            _require_identifier(str(name))


def _keys(container: dict[str, Any]) -> Any:
    with suppress(TypeError, ValueError):
        return json.loads(container["context"])
    return container["context"]


def _require_keys(keys: Any, require_key: Callable[[str], object]) -> None:
    if isinstance(keys, dict):
        raise NotPlainData("its inputs or outputs name a class to import, such as an Enum")
    if isinstance(keys, str):
        require_key(keys)
    for each in keys if isinstance(keys, list) else ():
        _require_keys(each, require_key)


_TEXT = (
    *("parameter_name", "buffer_name", "tensor_constant_name", "fqn", "torch_version"),
    *("as_string", "as_float", "as_floats", "as_float_lists", "real", "imag"),
)
_RULES: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(_TEXT, require_text),
    "target": _require_operator,
    "as_operator": _require_operator,
    "expr_str": _require_size,
    "in_spec": _require_arguments,
    "out_spec": _require_containers,
}
