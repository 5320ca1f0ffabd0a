import sys
from pathlib import Path

import pytest

from harness._text import log
from harness.run import open_board
from tests.support.browser import browser, open_page  # noqa: F401


@pytest.fixture(scope="session")
def native():
    with open_board("native") as board:
        yield board


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ET_HIL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def unsanitized(monkeypatch):
    """As for the many samples between those that the sanitizer runs on."""
    monkeypatch.setattr("harness.run._sanitizer.SampleChooser.takes", lambda *_: False)


@pytest.fixture
def progress(caplog):
    log.addHandler(caplog.handler)
    yield caplog
    log.removeHandler(caplog.handler)


@pytest.fixture(scope="module")
def neutron_double():
    """Importable for one file only, so that others still see a machine without the SDK."""
    with pytest.MonkeyPatch.context() as patches:
        patches.syspath_prepend(Path(__file__).parents[1] / "support" / "neutron_double")
        yield
    for name in [name for name in sys.modules if name.startswith("eiq_neutron_sdk")]:
        del sys.modules[name]


@pytest.fixture(scope="module")
def sound():
    with open_board("native") as board:
        yield board
