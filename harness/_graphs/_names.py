"""Operator names, which PyTorch, the Edge dialect and the runtime each spell their own way."""

from __future__ import annotations

import re

_NAMESPACE = re.compile(
    r"^(?:.*::|(?:.*\.)?(?:aten|cortex_m|quantized_decomposed|dim_order_ops|executorch_prim)[._])"
)
_CONVERSIONS = re.compile(r"(?:de)?quantize_per_(?:tensor|channel)")
_LAYOUT_COPIES = {"clone", "clone_dim_order", "to_dim_order", "view", "et_view", "alias", "copy"}


def short_name(name: str) -> str:
    """`aten::_softmax.out`, `aten.softmax.int` and `softmax` are all `softmax`."""
    bare = _NAMESPACE.sub("", name.strip().lower()).split(".")[0]
    return bare.strip("_").removesuffix("_copy")


def is_conversion(name: str) -> bool:
    return bool(_CONVERSIONS.fullmatch(short_name(name)))


def is_glue(name: str) -> bool:
    """Whether a kernel only converts, copies or sizes tensors for the ones that compute."""
    return (
        is_conversion(name)
        or short_name(name) in _LAYOUT_COPIES
        or name.startswith("executorch_prim::")
    )
