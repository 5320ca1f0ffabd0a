import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from harness._text import csv_cell, markdown_cell, one_line


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", "  =1", "\t=1", "\r\n=1"])
def test_a_formula_is_quoted(text):
    assert csv_cell(text).startswith("'")


def test_numbers_and_plain_names_are_left_alone():
    values = [-3, -0.5, None, "aten::add.out"]
    assert list(map(csv_cell, values)) == ["-3", "-0.5", "", "aten::add.out"]
    assert markdown_cell("aten::add.out") == "aten::add.out"


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"\\`*_[]()<>|~&!#;\n\x1b a", "<b>", "&lt;", "http://"])))
def test_a_markdown_cell_renders_as_its_own_text(pieces):
    text = f"a{''.join(pieces)}a"
    table = f"| head |\n|---|\n| {markdown_cell(text)} |"
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(table)
    _, cell = (token for token in tokens if token.type == "inline")
    assert {child.type for child in cell.children} == {"text"}
    assert "".join(child.content for child in cell.children).replace("\u2060", "") == one_line(text)


def test_nobody_is_mentioned_and_no_terminal_is_driven():
    assert "@me" not in markdown_cell("@me")
    assert one_line("\x1b[2J\x00\ud800\u202e") == r"\x1b[2J\x00\ud800\u202e"
