"""Options, declared once for fixtures, commands and the reference."""

from harness._options._declared import (
    Flag,
    add_flags,
    declared,
    from_flags,
    given,
    method_takes,
    option,
    takes,
)

__all__ = [
    "Flag",
    "add_flags",
    "declared",
    "from_flags",
    "given",
    "method_takes",
    "option",
    "takes",
]
