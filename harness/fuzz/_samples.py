"""The values of a graph's leaves as code: those of its ordinary samples, and of its hard ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import torch

from harness.fuzz._graph import Graph, Leaf, kind_of

_LEAST_POSITIVE = 0.5
# A normal distribution hardly reaches further, in units of its scale.
_REACH = 3
_WIDEST = 1 << 40


def random_code(leaf: Leaf) -> str:
    """Returns the expression that draws the leaf's values."""
    if kind_of(leaf.dtype) != "float":
        values = _whole_values(leaf)
        return _made(leaf, "randint", f"{values.start}, {values.stop}, {leaf.shape}")
    offset = max(leaf.offset, _LEAST_POSITIVE) if leaf.is_positive else leaf.offset
    if not leaf.scale:
        return _made(leaf, "full", f"{leaf.shape}, {float(f'{offset:g}')}")
    sizes = ", ".join(map(str, leaf.shape)) or "()"
    code = _made(leaf, "rand" if leaf.is_positive else "randn", sizes)
    if leaf.odd_scale is not None:
        code += f" * ({leaf.scale:g}, {leaf.odd_scale:g})[sample % 2]"
    elif leaf.scale != 1:
        code += f" * {leaf.scale:g}"
    return f"{code} {'+' if offset > 0 else '-'} {abs(offset):g}" if offset else code


def _made(leaf: Leaf, function: str, arguments: str) -> str:
    default = torch.int64 if function == "randint" else torch.float32
    code = (
        f"torch.{function}({arguments}{'' if leaf.dtype == default else f', dtype={leaf.dtype}'})"
    )
    if leaf.is_channels_last and len(leaf.shape) == 4:
        code += ".to(memory_format=torch.channels_last)"
    return code


def _whole_values(leaf: Leaf) -> range:
    if leaf.indices is not None:
        return leaf.indices
    limits = None if leaf.dtype == torch.bool else torch.iinfo(leaf.dtype)
    least, most = (max(limits.min, -_WIDEST), min(limits.max, _WIDEST)) if limits else (0, 1)
    least = 1 if leaf.is_positive else least
    ends = (round(leaf.offset + sign * _REACH * leaf.scale) for sign in (-1, 1))
    low, high = (min(max(end, least), most) for end in ends)
    return range(low, high + 1)


def _scaled(factor: float) -> Callable[[Leaf], str]:
    return lambda x: random_code(replace(x, scale=x.scale * factor, offset=x.offset * factor))


def _saturating(leaf: Leaf) -> str:
    """Far beyond the calibration's range, and also beyond where an exponential overflows."""
    return _scaled(100 / min(leaf.scale, 1))(leaf)


def _constant(scales: float) -> Callable[[Leaf], str]:
    def code(leaf: Leaf) -> str:
        value = leaf.offset + scales * leaf.scale if scales else 0
        return random_code(replace(leaf, scale=0, offset=value))

    return code


def _with_ties(leaf: Leaf) -> str:
    return f"({_scaled(2)(leaf)}).round() / 2"


def _not_finite(leaf: Leaf) -> str:
    values = f"torch.tensor([nan, inf, -inf, -inf, *[0] * 20], dtype={leaf.dtype})"
    return f"{random_code(leaf)} + {values}[torch.randint(24, {leaf.shape})]"


def at_least_size(leaf: Leaf) -> Leaf:
    """Returns the leaf with each dynamic axis at its least size."""
    shape = (leaf.dynamic.get(axis, (size,))[0] for axis, size in enumerate(leaf.shape))
    return replace(leaf, shape=tuple(shape))


@dataclass(frozen=True)
class HardSample:
    """One kind of sample that ordinary random numbers never give."""

    comment: str
    code: Callable[[Leaf], str]
    """Returns the expression of one input."""
    weight: float = 1
    """How often it is drawn."""
    changes: tuple[str, ...] = ("float", "int")
    """The kinds of inputs that it applies to. Any other gets ordinary values."""
    keeps_positive: bool = False
    """Whether it applies to an input that must stay well above zero."""

    def applies_to(self, leaf: Leaf) -> bool:
        if leaf.is_positive and not self.keeps_positive:
            return False
        return leaf.indices is None and kind_of(leaf.dtype) in self.changes


NOT_FINITE, SMALLEST = "not finite", "smallest"
HARD_SAMPLES: Mapping[str, HardSample] = {
    "beyond": HardSample("Beyond the calibration's range.", _scaled(3), 2, keeps_positive=True),
    "saturating": HardSample("Saturating.", _saturating, 3, keeps_positive=True),
    "huge": HardSample("Huge.", _scaled(1e10), 0.4, keeps_positive=True),
    "tiny": HardSample("Tiny.", _scaled(1e-5), changes=("float",)),
    "zeros": HardSample("Zeros.", _constant(0)),
    "high": HardSample("Constant and high.", _constant(_REACH), keeps_positive=True),
    "low": HardSample("Constant and low.", _constant(-_REACH), 1.5),
    "ties": HardSample("With ties.", _with_ties, changes=("float",), keeps_positive=True),
    NOT_FINITE: HardSample("With NaN and infinities.", _not_finite, 3, changes=("float",)),
    # Every dynamic graph has this one, and no other graph does.
    SMALLEST: HardSample("At the least size.", random_code, 0),
}


def hard_sample_lines(graph: Graph) -> Iterator[str]:
    """Yields an entry of a list for each of the graph's hard samples."""
    for kind in graph.hard:
        hard, codes = HARD_SAMPLES[kind], []
        for each in graph.inputs.values():
            # Inputs that took turns to be large are now large together.
            leaf = replace(each, scale=max(each.scale, each.odd_scale or 0), odd_scale=None)
            leaf = at_least_size(leaf) if kind == SMALLEST else leaf
            codes.append(hard.code(leaf) if hard.applies_to(leaf) else random_code(leaf))
        yield f"({', '.join(codes)}{',' if len(codes) == 1 else ''}),  # {hard.comment}"


def plainer_samples(graph: Graph) -> Iterator[Graph]:
    """Yields the graph with fewer hard samples, with plainer inputs, and without its layout."""
    if graph.hard:
        yield replace(graph, hard=())
        yield from (replace(graph, hard=(kind,)) for kind in graph.hard if len(graph.hard) > 1)
    if graph.layout:
        yield replace(graph, layout=None)
    drawn = {n: leaf for n, leaf in graph.leaves.items() if not leaf.data and leaf.indices is None}
    yield graph.with_nodes({n: replace(x, dtype=torch.float32) for n, x in drawn.items()})
    yield graph.with_nodes({n: replace(x, odd_scale=None) for n, x in drawn.items()})
    if SMALLEST not in graph.hard:
        yield graph.with_nodes({n: replace(x, dynamic={}) for n, x in graph.inputs.items()})
