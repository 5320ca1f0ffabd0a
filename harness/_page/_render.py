"""A page, with its style, scripts and data inside it."""

from __future__ import annotations

import base64
import gzip
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from harness import _text

_SHARED = Path(__file__).parent


def render_page(
    template: Path,
    scripts: Iterable[str],
    data: Any,
    filters: Mapping[str, Callable[..., Any]],
    /,
    **variables: Any,
) -> str:
    """`template` extends page.html.j2. `scripts` lie beside it, and get `data` from `start`."""
    import jinja2

    files = [_SHARED / "page.js", *map(template.with_name, scripts)]
    script = "".join(file.read_text("utf-8") for file in files)
    plotly, plotly_hash = _plotly()
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, _SHARED]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": _text.percent,
        "size": _text.size,
        "error_text": _text.error_text,
        "counted": _text.counted,
        "thousands": "{:,}".format,
        **filters,
    }
    return environment.get_template(template.name).render(
        **variables,
        style=(_SHARED / "page.css").read_text("utf-8"),
        script=script,
        script_hashes=[_hash(script), plotly_hash],
        plotly=plotly,
        data=_packed(json.dumps(data, separators=(",", ":"), allow_nan=False)),
    )


@cache
def _plotly() -> tuple[str, str]:
    from plotly.offline import get_plotlyjs

    script = get_plotlyjs()
    return _packed(script), _hash(script)


def _packed(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=4, mtime=0)).decode()


def _hash(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
