import pytest

from tests.support.gateway import serving
from tests.support.streaming_provider import providing


@pytest.fixture
def provider():
    with providing() as started:
        yield started


@pytest.fixture
def gateway(path, provider):
    with serving(path, provider.url) as started:
        yield started
