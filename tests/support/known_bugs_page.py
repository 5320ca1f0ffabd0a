"""Writes the tables of docs/known-bugs.md from the entries.

python -m tests.support.known_bugs_page
"""

from tests.support.known_bugs import KNOWN, file_of
from tests.support.manual import table
from tests.support.projects import CHECKOUT

PAGE = CHECKOUT / "docs/known-bugs.md"
_START, _END = "## The bugs\n", "## Adding a bug\n"
_SECTIONS = {
    "core": "The exporter and torchao",
    "portable_kernels": "The portable, optimized and quantized kernels",
    "cortex_m": "The Cortex-M quantizer and passes",
    "cortex_m_kernels": "The Cortex-M kernels and CMSIS-NN",
    "neutron": "The NXP backend",
}
_SHOWS_AS = {
    "mismatch": "wrong values",
    "refused": "refusal",
    "crash": "abort",
    "bad memory access": "overrun",
    "missing kernel": "no kernel",
    "compiler error": "compiler raises",
}


def _row(bug):
    shows = ", ".join(words for kind, words in _SHOWS_AS.items() if kind in bug.kinds.split("|"))
    text = bug.text.replace("this kernel", "the kernel")
    starts_with_name = "_" in text.split()[0] or text.startswith("torchao")
    text = text if starts_with_name else text[0].upper() + text[1:]
    operators = [each.operator for each in bug.witnesses]
    if len(set(operators)) > 1 and all(map(str.isidentifier, operators)):
        text += f" In {', '.join(f'`{each}`' for each in operators)}."
    fixes = (
        f"{f'`{each.operator}` is ' * (len(operators) > 1)}fixed in {each.fixed_in}"
        for each in bug.witnesses
        if each.fixed_in
    )
    return bug.name, shows.capitalize(), text, "; ".join([bug.found_in, *fixes])


def page():
    sections = {name: [] for name in _SECTIONS}
    for bug in KNOWN.values():
        sections[file_of(bug).stem.removeprefix("_bugs_of_")].append(_row(bug))
    header = "Bug", "Shows as", "Cause", "Found in"
    tables = [
        f"### {title}\n\nTheir entries are in [`_bugs_of_{name}.py`]"
        f"(../harness/flows/_bugs_of_{name}.py).\n\n{table(header, sections[name])}"
        for name, title in _SECTIONS.items()
    ]
    text = PAGE.read_text()
    return "\n".join([text.partition(_START)[0] + _START, *tables, _END + text.partition(_END)[2]])


if __name__ == "__main__":
    PAGE.write_text(page())
