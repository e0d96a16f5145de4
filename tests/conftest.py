import os

import pytest
from hypothesis import HealthCheck, settings

from provenance_es import Ledger
from tests.support import postgres
from tests.support.relay import relaying

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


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


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request):
    return request.getfixturevalue("path" if request.param == "sqlite" else "url")


@pytest.fixture
def keys(tmp_path):
    return tmp_path / "keys"


@pytest.fixture
def relay(server):
    with relaying(server) as started:
        yield started
