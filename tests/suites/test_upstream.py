"""ExecuTorch's own operator suite, from the installed wheel, under our verdicts."""

import importlib
import itertools
import pkgutil
from functools import partial
from types import SimpleNamespace
from unittest import SkipTest

import pytest
from executorch.backends.test.suite import operators

from harness import ModelFailure, Unsupported


def upstream_tests():
    for file in pkgutil.iter_modules(operators.__path__):
        module = importlib.import_module(f"{operators.__name__}.{file.name}")
        for name, test in vars(module).items():
            if name.startswith("test_") and callable(test):
                for label, arguments in variants(test):
                    yield pytest.param(partial(test, **arguments), id=name[len("test_") :] + label)


def variants(test):
    """The combinations that the test's own parametrize marks ask for."""
    marks = [mark for mark in getattr(test, "pytestmark", []) if mark.name == "parametrize"]
    for values in itertools.product(*(mark.args[1] for mark in marks)):
        label = "".join(f"-{str(value).removeprefix('torch.')}" for value in values)
        yield label, dict(zip((mark.args[0] for mark in marks), values, strict=True))


class Runner:
    """What upstream's tests take as `test_runner`. Most hand it several models in turn."""

    def __init__(self, check, flow):
        self._check = partial(check, flow=flow)
        self._flow = SimpleNamespace(name=flow, quantize=flow != "float")
        self.failures = []
        self.models = 0

    def lower_and_run_model(self, model, inputs, generate_random_test_inputs=True, **options):
        self.models += 1
        try:
            # The suite is for any backend, so it says nothing about what must be accelerated.
            self._check(model, tuple(inputs), accelerated=False, **options)
        except ModelFailure as failure:
            failure.add_note(f"In model {self.models} of the upstream test.")
            self.failures.append(failure)


@pytest.mark.parametrize("upstream", list(upstream_tests()))
def test_upstream(check_model, flow, upstream):
    runner = Runner(check_model, flow)
    try:
        upstream(runner)
    except SkipTest as skip:
        pytest.skip(f"ExecuTorch skips it: {skip}")
    assert runner.models
    if runner.failures:
        # A model that cannot be lowered must not hide a wrong answer from another.
        raise min(runner.failures, key=lambda failure: isinstance(failure, Unsupported))
