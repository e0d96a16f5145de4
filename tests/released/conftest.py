import pytest

from tests.released import releases


@pytest.fixture(scope="session", params=releases.COMMITS, ids="version-{}".format)
def version(request):
    return request.param


@pytest.fixture(scope="session")
def release(version, tmp_path_factory):
    """The tree of the commit that released a version."""
    try:
        return releases.extract(version, tmp_path_factory.mktemp("release"))
    except LookupError as error:
        pytest.skip(str(error))
