import pytest

from harness.program import compile_model
from tests.support.small_models import classifier


@pytest.fixture(scope="session")
def float_program():
    return compile_model(*classifier())


@pytest.fixture(scope="session")
def cmsis_program():
    return compile_model(*classifier(), flow="cmsis-nn")
