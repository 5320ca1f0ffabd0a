"""What flows and programs both need of PyTorch's graphs. Importing this does not import torch."""

from harness._graphs._compiling import (
    import_compiler,
    listing_operators_once,
    quiet,
    repeatably,
    searching_histograms_once,
)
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
from harness._graphs._pt2 import load_pt2, load_tensors, save_flat, saved_tensors
from harness._graphs._pt2_graph import NotPlainData
from harness._graphs._sizes import size_ranges

__all__ = [
    "NotPlainData",
    "flatten",
    "has_observers",
    "import_compiler",
    "is_conversion",
    "is_glue",
    "listing_operators_once",
    "load_pt2",
    "load_tensors",
    "operator_name",
    "operator_nodes",
    "origin_fields",
    "origin_number",
    "origin_text",
    "outline",
    "quiet",
    "repeatably",
    "returns_a_view",
    "save_flat",
    "saved_tensors",
    "schema_arguments",
    "searching_histograms_once",
    "short_name",
    "short_name_of",
    "size_ranges",
    "state_nodes",
    "tag_origin",
    "times_written",
    "unflatten",
    "viewed",
    "writes_its_argument",
]
