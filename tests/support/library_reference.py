"""The reference's part on Python: the names that users may import."""

import ast
import dataclasses
import importlib
import inspect
import re
import sys
from functools import cached_property
from itertools import pairwise

from tests.support.manual import table

# A class comes with its fields, but for those that the keywords' tables have. `Class()` adds how
# to make one, and `Class.name` another member.
DESCRIBED = {
    "harness": """HarnessError HarnessError.model HarnessError.replay
        ModelFailure Mismatch Unsupported WrongConversion BenchFault Cause""",
    "harness.program": """compile_model read_program Program Program.pte Program.save Program.load
        Program.operators Program.delegated_operators Program.fallback_operators
        Program.assert_accelerated Program.reference Program.method Program.etrecord
        Request Request.program Request.samples Sample Stream Stream() resize_chain""",
    "harness.flows": """Flow Flow() Flow.with_options Before Before() After After() Instead
        Instead() register_flow find_flow flow_names Backend""",
    "harness.run": """open_board Board Board.run Board.run_sequence Board.trace Board.placing
        Board.product_placement Board.expect Run Run.count Run.named_outputs Run.load_ticks
        Run.stack_bytes OpCount FunctionCount""",
    "harness.verdict": """check check_bundled replay Tolerance Tolerance() Verdict
        Verdict.passed Verdict.explanation Verdict.cause Verdict.culprit Verdict.wrong_pass
        Verdict.diverging_operator Verdict.diverging_sample Verdict.diverging_instruction
        Verdict.error_profile Verdict.folder Verdict.replay Verdict.model Verdict.flow
        Verdict.raise_on_mismatch WeakReferenceWarning SlowModelWarning""",
    "harness.fuzz": """fuzz shrink FuzzOptions FuzzReport FuzzReport.new
        FuzzReport.raise_on_new_causes Finding""",
    "harness.evaluate": """evaluate Bounds Bounds() BoundMissed Evaluation Evaluation.worst_layer
        Evaluation.error_grows Layer""",
    "harness.size": """measure_size Size Size.fits Size.memory_bytes Size.product_ram_bytes
        Size.product_flash_bytes CodeNotCounted Budgets Budgets() BudgetMissed
        BudgetNotCheckedWarning""",
    "harness.export": "export Exported run_exported judge_outputs",
    "harness.bench": """subjects_of subjects_named sweep table write_results read_json Measurement
        Measurement.ticks Statistics""",
    "harness.lab": "load_lab Lab Lab.benches",
    "harness.record": "History History() History.runs History.find History.entries",
}
_INTRODUCTION = """\
## Python

These are the names to import. Any other serves the harness itself, and may change or go.
"""


class _Text(str):
    """An annotation as the source spells it."""

    def __repr__(self):
        return str(self)


def _signature(function):
    def spelled(annotation):
        if not isinstance(annotation, str):
            return annotation
        # A private alias means nothing to the reader, but what it stands for does.
        known = inspect.unwrap(function).__globals__
        return _Text(re.sub(r"\b_[A-Z]\w*", lambda name: str(known[name[0]]), annotation))

    signature = inspect.signature(function)
    parameters = [
        each.replace(annotation=spelled(each.annotation))
        for name, each in signature.parameters.items()
        if name != "self" and not name.startswith("_")
    ]
    returned = spelled(signature.return_annotation)
    return str(inspect.Signature(parameters, return_annotation=returned)).removesuffix(" -> None")


def _docstring(value):
    text = (vars(value).get("__doc__") if inspect.isclass(value) else value.__doc__) or ""
    is_made_up = text.startswith(f"{value.__name__}(")  # By `dataclass`.
    return "" if is_made_up else " ".join(text.split())


def _attribute_docstrings(owner):
    """Python keeps none, so they are read from the source."""
    found = {}
    for base in (each for each in reversed(owner.__mro__) if "harness" in each.__module__):
        module = ast.parse(inspect.getsource(sys.modules[base.__module__]))
        (definition,) = (n for n in module.body if getattr(n, "name", "") == base.__name__)
        for scope in (definition, *definition.body):
            for statement, following in pairwise(getattr(scope, "body", ())):
                match statement, following:
                    case ast.AnnAssign(target) | ast.Assign([target]), ast.Expr(ast.Constant(text)):
                        found[ast.unparse(target).removeprefix("self.")] = text
    return found


def _members(owner, listed):
    texts = _attribute_docstrings(owner)
    for each in dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ():
        if "help" not in each.metadata and not each.name.startswith("_"):
            yield f".{each.name}: {each.type}", texts.get(each.name, "")
    for name in listed:
        member = inspect.getattr_static(owner, name, None)
        if isinstance(member, property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            yield f".{name}: {getter.__annotations__['return']}", _docstring(getter)
        elif inspect.isfunction(method := getattr(owner, name, None)):
            yield f".{name}{_signature(method)}", _docstring(method)
        else:
            yield f".{name}", texts[name]


def _entry(name, value, listed):
    if inspect.isfunction(value):
        return f"**`{name}`**`{_signature(value)}`\n\n{_docstring(value)}\n"
    made = f"`{_signature(value.__init__)}`" if f"{name}()" in listed else ""
    base = f", subclass of `{value.__base__.__name__}`" if issubclass(value, Exception) else ""
    parts = [f"**`{name}`**{made}{base}\n", f"{_docstring(value)}\n"]
    own = [each.partition(".")[2] for each in listed if each.startswith(f"{name}.")]
    members = dict(_members(value, own))
    if explained := [(member, text) for member, text in members.items() if text]:
        parts.append(table(("Member", "Is or does"), explained))
    if plain := [f"`{member}`" for member, text in members.items() if not text]:
        parts.append(f"It also has {', '.join(plain)}.\n")
    return "\n".join(part for part in parts if part.strip())


def sections():
    yield _INTRODUCTION
    for title, names in DESCRIBED.items():
        package, listed = importlib.import_module(title), names.split()
        yield f"### `{title}`\n\n{package.__doc__.splitlines()[0]}\n"
        for name in filter(str.isidentifier, listed):
            yield _entry(name, getattr(package, name), listed)
