import sys
from pathlib import Path

import pytest

from harness.program import compile_model
from tests.support.small_models import classifier

DOUBLE = Path(__file__).parents[2] / "support" / "neutron_double"


@pytest.fixture(scope="session")
def float_program():
    return compile_model(*classifier())


@pytest.fixture(scope="session")
def cmsis_program():
    return compile_model(*classifier(), flow="cmsis-nn")


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ET_HIL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def neutron_double(monkeypatch):
    """Importable for one test only, so that others still see a machine without the SDK."""
    monkeypatch.syspath_prepend(DOUBLE)
    yield
    for name in [name for name in sys.modules if name.startswith("eiq_neutron_sdk")]:
        del sys.modules[name]
