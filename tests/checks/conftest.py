import pytest

from tests.support.peers import Frames


@pytest.fixture
def f(version):
    """Frames in each version."""
    return Frames(version)
