"""Turns what export, quantization or lowering raised into a message that names who is at fault."""

from __future__ import annotations

import errno
import re
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

import torch
from torch.fx import Node

from harness import _graphs
from harness._system import collecting_later
from harness.errors import BenchFault, FailureStage, HarnessError, ModelFailure, Unsupported
from harness.flows import Flow
from harness.program.compiler._notes import OperatorOrigin

_OURS = str(Path(__file__).parents[2]) + "/"
_OUR_MODELS = f"{_OURS}models/"
_LIBRARIES = ("torch", "torchao", "torchgen", "executorch", "numpy", "sympy", "typing_extensions")
_PYTHON = sysconfig.get_path("stdlib") + "/"
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_PASS = re.compile(r"when running the '(\w+)' pass")
_LONGEST_REASON = 500
_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.ENOMEM, errno.EMFILE, errno.ENFILE)

_Frames = list[tuple[FrameType, int]]


@contextmanager
def attempting(
    what: str, hint: str, stage: FailureStage, flow: Flow | None = None
) -> Iterator[None]:
    """Give `flow` for the work in which its own parts run, and not the model's code."""
    try:
        with _graphs.repeatably(), collecting_later():
            yield
    except (HarnessError, MemoryError):
        raise
    except Exception as error:
        raise _explained(error, what, hint, stage, flow) from error


def users_line(stack_trace: str) -> str:
    """The innermost `file:line` of a printed traceback that is neither PyTorch's nor ours."""
    theirs = (str(Path(torch.__file__).parent) + "/", str(Path(__file__).parents[1]) + "/", "<")
    lines = [
        f"{file}:{n}" for file, n in _FRAME.findall(stack_trace) if not file.startswith(theirs)
    ]
    return lines[-1] if lines else ""


def _explained(
    error: Exception, what: str, hint: str, stage: FailureStage, flow: Flow | None
) -> HarnessError:
    causes: list[BaseException] = [error]
    while isinstance(causes[-1].__cause__, Exception):
        causes.append(causes[-1].__cause__)
    root = causes[-1]
    if isinstance(root, HarnessError):
        return root
    frames = [frame for cause in causes for frame in traceback.walk_tb(cause.__traceback__)]
    text = " ".join(str(root).strip().split("\n\n")[0].split())[:_LONGEST_REASON]
    reason = f"{type(root).__name__}: {text}"
    if _is_ours(frames[-1][0]):
        return BenchFault(
            f"The harness has a bug at {_place(*frames[-1])}, so {what}: {reason}",
            hint="Report it with this traceback. The model is not at fault.",
        ).because(culprit="harness", stage=stage)
    shortage = next((x for x in causes if getattr(x, "errno", None) in _SHORTAGES), None)
    if shortage or (isinstance(root, OSError) and not any(_is_users(f) for f, _ in frames)):
        return BenchFault(
            f"{what}, for a fault of this computer and not of the model: {shortage or root}",
            hint="Check that the temporary folder (TMPDIR) can be written, and has room.",
        ).because(stage=stage)
    users = [_place(*each) for each in frames if _is_users(each[0])]
    passes = [name for cause in causes for name in _PASS.findall(str(cause))]
    where = [f"In the pass {passes[-1]}."] if passes else []
    at = _origin(frames, getattr(root, "suspect_node", None))
    where += [f"At the model's {at}."] if at.operator else []
    fields = {"stage": stage, "wrong_pass": passes[-1] if passes else ""}
    fields |= {"operator": at.operator, "layer": at.module, "source": at.source}
    fields["check"] = _check(root, frames)
    if flow and flow.runs_foreign_code and users:
        return ModelFailure(
            "\n".join(
                [f"{what}: {reason}", f"Raised in the flow's own code, at {users[-1]}.", *where]
            ),
            hint="Fix the flow; its traceback is the cause of this one.",
        ).because(kind="compiler error", culprit="flow", **fields)
    line = users_line(str(root)) or (users[-1] if users else "")
    where += [f"At {line}."] if line and not at.operator else []
    fields["source"] = at.source if at.operator else line
    if "data-dependent" in str(root).lower():
        hint = "Export cannot follow Python that looks at a tensor's values. Use torch.cond."
    fields |= {"kind": "compiler error"} if flow else {"culprit": "model"}
    return Unsupported("\n".join([f"{what}: {reason}", *where]), hint=hint).because(**fields)


def _check(root: BaseException, frames: _Frames) -> str:
    """The innermost function of a compiler or of the user's that the error came through."""
    for frame, _ in reversed(frames):
        package, *modules = frame.f_globals.get("__name__", "").split(".")
        # NXP's converter raises all its errors through its logger.
        if (package in ("executorch", "torchao") and "logger" not in modules) or _is_users(frame):
            file = Path(frame.f_code.co_filename).name
            return f"{file}:{frame.f_code.co_name} ({type(root).__name__})"
    return ""


def _place(frame: FrameType, line: int) -> str:
    return f"{frame.f_code.co_filename}:{line}"


def _is_ours(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return file.startswith(_OURS) and not file.startswith(_OUR_MODELS)


def _is_users(frame: FrameType) -> bool:
    file, package = frame.f_code.co_filename, frame.f_globals.get("__name__", "").split(".")[0]
    is_python = file.startswith(_PYTHON) and "site-packages" not in file
    return not (_is_ours(frame) or is_python or package in _LIBRARIES or file.startswith("<"))


def _origin(frames: _Frames, suspect: Node | None) -> OperatorOrigin:
    """The operator that a pass was at when it failed, from the node that its code was holding.

    Failing that it is `suspect`, which a backend may have noted in the error.
    """
    for frame, _ in reversed(frames):
        # A backend's preprocess still holds the nodes of loops that have ended.
        if not _is_ours(frame) and frame.f_code.co_name != "preprocess":
            for node in (frame.f_locals.get(name) for name in ("node", "n")):
                if isinstance(node, Node):
                    # A quantize has no origin, nor has the dequantize between it and its layer.
                    further = (each for user in node.users for each in user.users)
                    near = (node, *node.users, *node.all_input_nodes, *further)
                    if known := next(filter(None, map(_graphs.origin_fields, near)), ()):
                        return OperatorOrigin(*known)
    return OperatorOrigin(*_graphs.origin_fields(suspect)) if suspect else OperatorOrigin()
