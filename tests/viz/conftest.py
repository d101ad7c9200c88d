import pytest

from support.browser import chromium


@pytest.fixture(scope="module")
def browser():
    """One for a file's tests. Its event loop must not outlast them, as others start their own."""
    with chromium() as shared:
        yield shared
