"""Removes dropout and plain copies, each of which would be a kernel or end a partition."""

from __future__ import annotations

from harness._graphs import (
    Editor,
    arguments_of,
    short_name_of,
)

_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")


def rewrite(editor: Editor) -> None:
    for node in list(editor.graph.nodes):
        # Outside training it returns the very tensor that it was given.
        if short_name_of(node) in _DROPOUTS and not arguments_of(node)["train"]:
            editor.replace(node, node.all_input_nodes[0])
    for node in editor.nodes("clone", "contiguous", "detach", "alias"):
        source = node.all_input_nodes[0]
        is_returned = any(user.op == "output" for user in node.users)
        if not is_returned and not editor.is_written(source):
            editor.replace(node, source)
