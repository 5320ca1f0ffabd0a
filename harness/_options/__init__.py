"""Options, declared once for fixtures, commands and the reference."""

from harness._options._declared import Flag, declared, given, method_takes, option, takes
from harness._options._flags import add_flags, from_flags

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
