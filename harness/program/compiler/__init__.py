"""Exports, quantizes and lowers a model, through the cache."""

from typing import TYPE_CHECKING

from harness._system import on_first_use
from harness.program.compiler._by_layer import compile_by_layer
from harness.program.compiler._compiled import NOTES_FILE, PTE_FILE, Compiled, as_claims
from harness.program.compiler._executorch import (
    delegate_of,
    is_manager,
    kernel_signature,
    register_operators,
)
from harness.program.compiler._notes import Notes, OperatorOrigin, adapted_by, unsteady_model

if TYPE_CHECKING:
    from harness.program.compiler._by_hand import from_manager, with_reference
    from harness.program.compiler._cache import content_digest
    from harness.program.compiler._compile import compile_source
    from harness.program.compiler._export import (
        buffer_stamps,
        export_methods,
        written_buffers,
    )
    from harness.program.compiler._graphs_of import GraphsOf
    from harness.program.compiler._model_faults import first_nan
    from harness.program.compiler._quantize import callable_graph, is_quantized, restoring_state
    from harness.program.compiler._source import (
        Source,
        copy_module,
        flat,
        layout_of,
        like_example,
        refilled,
        snapshot,
    )
__all__ = [
    "NOTES_FILE",
    "PTE_FILE",
    "Compiled",
    "GraphsOf",
    "Notes",
    "OperatorOrigin",
    "Source",
    "adapted_by",
    "as_claims",
    "buffer_stamps",
    "callable_graph",
    "compile_by_layer",
    "compile_source",
    "content_digest",
    "copy_module",
    "delegate_of",
    "export_methods",
    "first_nan",
    "flat",
    "from_manager",
    "is_manager",
    "is_quantized",
    "kernel_signature",
    "layout_of",
    "like_example",
    "refilled",
    "register_operators",
    "restoring_state",
    "snapshot",
    "unsteady_model",
    "with_reference",
    "written_buffers",
]
# These import torch.
__getattr__ = on_first_use(
    __name__,
    __all__,
    [
        "_source",
        "_export",
        "_quantize",
        "_graphs_of",
        "_model_faults",
        "_by_hand",
        "_cache",
        "_compile",
    ],
)
