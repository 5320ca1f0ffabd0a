"""What flows and programs both need of PyTorch's graphs. Importing this does not import torch."""

from harness._graphs._compiling import import_compiler, listing_operators_once, quiet, repeatably
from harness._graphs._memory import compiler_memory, own_work
from harness._graphs._names import is_conversion, is_glue, short_name
from harness._graphs._nodes import (
    flatten,
    has_observers,
    operator_name,
    operator_nodes,
    origin_fields,
    origin_number,
    origin_text,
    outline,
    returns_a_view,
    schema_arguments,
    short_name_of,
    state_nodes,
    tag_origin,
    times_written,
    unflatten,
    viewed,
    writes_its_argument,
)

__all__ = [
    "compiler_memory",
    "flatten",
    "has_observers",
    "import_compiler",
    "is_conversion",
    "is_glue",
    "listing_operators_once",
    "operator_name",
    "operator_nodes",
    "origin_fields",
    "origin_number",
    "origin_text",
    "outline",
    "own_work",
    "quiet",
    "repeatably",
    "returns_a_view",
    "schema_arguments",
    "short_name",
    "short_name_of",
    "state_nodes",
    "tag_origin",
    "times_written",
    "unflatten",
    "viewed",
    "writes_its_argument",
]
