"""What every package tells the user: figures, tables, near spellings and progress."""

from harness._text._arguments import split_option
from harness._text._plain import (
    canonical,
    counted,
    csv_cell,
    did_you_mean,
    error_text,
    find_name,
    format_table,
    json_text,
    markdown_cell,
    one_line,
    parse_size,
    percent,
    printable,
    shorten,
    size,
)
from harness._text._progress import log, step, steps_taken
from harness._text._remarks import Remarks, remarks

__all__ = [
    "Remarks",
    "canonical",
    "counted",
    "csv_cell",
    "did_you_mean",
    "error_text",
    "find_name",
    "format_table",
    "json_text",
    "log",
    "markdown_cell",
    "one_line",
    "parse_size",
    "percent",
    "printable",
    "remarks",
    "shorten",
    "size",
    "split_option",
    "step",
    "steps_taken",
]
