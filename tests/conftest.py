import os

import pytest
from hypothesis import HealthCheck, settings

from provenance_es import Ledger
from provenance_es.domain.policy import VERSIONS
from tests.support import postgres
from tests.support.programs import missing
from tests.support.relay import relaying
from tests.support.shared import DATA

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", AWS_EC2_METADATA_DISABLED="true")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
_SLOW_FIXTURES = {"server", "browser"}


def pytest_configure(config):
    config.addinivalue_line("markers", "needs_data: reads the third-party data in ../shared/data")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Whatever starts PostgreSQL or a browser, or reads the third-party data, is slow."""
    for item in items:
        if _SLOW_FIXTURES & set(item.fixturenames) or item.get_closest_marker("needs_data"):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("needs_data") and not DATA.is_dir():
        missing("the third-party data in ../shared/data")


@pytest.fixture(params=VERSIONS, ids="v{}".format)
def version(request):
    """Each policy version."""
    return request.param


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.db"


@pytest.fixture
def ledger(path):
    with Ledger(path) as opened:
        yield opened


@pytest.fixture(scope="session")
def server():
    with postgres.running() as started:
        yield started


@pytest.fixture
def url(server):
    """A new PostgreSQL ledger, as its owner."""
    return server.ledger()


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def location(request):
    return request.getfixturevalue("path" if request.param == "sqlite" else "url")


@pytest.fixture
def keys(tmp_path):
    return tmp_path / "keys"


@pytest.fixture
def relay(server):
    with relaying(server) as started:
        yield started
