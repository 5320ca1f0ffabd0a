"""Writes other changes of shape as a reshape.

NXP's quantizer has no pattern for them, and then leaves the operators after them in float too.
"""

from __future__ import annotations

from harness._graphs import Editor, shape


def rewrite(editor: Editor) -> None:
    for node in editor.nodes("unflatten", "view_as", "reshape_as"):
        source = node.all_input_nodes[0]
        if not editor.is_written(source):
            editor.replace(node, editor.reshape(source, shape(node)))
