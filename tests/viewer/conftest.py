import pytest

from tests.viewer.browsing import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched
