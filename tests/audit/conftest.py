import pytest

from tests.support.browser import chromium, visiting


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser, tmp_path):
    def opened(html, address="", **options):
        file = tmp_path / "report.html"
        file.write_text(html)
        return visiting(browser, file, address, **options)

    return opened
