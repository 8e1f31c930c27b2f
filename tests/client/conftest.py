import pytest

from tests.support.peers import Stub


@pytest.fixture
def stub():
    with Stub() as server:
        yield server


@pytest.fixture
def elsewhere():
    """Another origin."""
    with Stub() as server:
        yield server
