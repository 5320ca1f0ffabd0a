"""All that a sweep has to say, as text or as Markdown for a pull request."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from harness._text import markdown_cell, one_line
from harness.bench._against import Against, changes_table, kernels_table
from harness.bench._map_text import map_markdown, map_text
from harness.bench._maps_of import maps_of
from harness.bench._measurement import Measurement
from harness.bench._table import operator_table, table


def shown(
    measurements: Sequence[Measurement],
    against: Against | None = None,
    *,
    operators: bool = False,
    markdown: bool = False,
) -> str:
    """The points of grids as maps, and other subjects as tables."""

    def plain(text: str) -> str:
        # Indented, it is a block of code that nothing in it can end.
        return textwrap.indent(text, "    ") if markdown else text

    sentence = markdown_cell if markdown else one_line
    others = [m for m in measurements if not m.point]
    parts = [plain(operator_table(m)) for m in measurements if m.operators and operators]
    parts.append(plain(table(others)))
    if against:
        parts.append(sentence(f"Against {against.label}"))
        pairs = zip(measurements, against.entries, strict=True)
        entries = [entry for m, entry in pairs if not m.point]
        parts.append(plain(changes_table(against.old, entries)))
    parts += map(map_markdown if markdown else map_text, maps_of(measurements, against))
    if against:
        pairs = zip(measurements, against.entries, strict=True)
        parts.append(plain(kernels_table(against, [entry for m, entry in pairs if m.point])))
    parts += [sentence(f"Warning: {each}") for each in (against.warnings if against else ())]
    return "\n\n".join(filter(None, parts))
