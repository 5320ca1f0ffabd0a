"""Inputs: binding by name, batches and files."""

from harness.program.samples._batches import (
    FreeLabel,
    LazySequence,
    StoredSamples,
    as_samples,
    is_data_loader,
    read_batches,
    store,
)
from harness.program.samples._example import LABEL_KEYS, Example
from harness.program.samples._files import load_batches, load_inputs, load_sample, sample_for
from harness.program.samples._random import (
    inputs_for_model,
    inputs_for_program,
    parse_shapes,
    shapes_in,
)
from harness.program.samples._sample import (
    NamedArrays,
    Sample,
    Signature,
    has_keys,
    keywords_of,
    leaves,
    nesting_of,
    prepare,
    quantize,
    read_signatures,
    value_names,
)
from harness.program.samples._stream import Loop, Stream

__all__ = [
    "LABEL_KEYS",
    "Example",
    "FreeLabel",
    "LazySequence",
    "Loop",
    "NamedArrays",
    "Sample",
    "Signature",
    "StoredSamples",
    "Stream",
    "as_samples",
    "has_keys",
    "inputs_for_model",
    "inputs_for_program",
    "is_data_loader",
    "keywords_of",
    "leaves",
    "load_batches",
    "load_inputs",
    "load_sample",
    "nesting_of",
    "parse_shapes",
    "prepare",
    "quantize",
    "read_batches",
    "read_signatures",
    "sample_for",
    "shapes_in",
    "store",
    "value_names",
]
