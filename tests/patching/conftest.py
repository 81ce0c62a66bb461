import pytest

from tests.support.optional import import_peer

torch = import_peer("torch")


@pytest.fixture
def device(engine):
    """Tests that take it are marked for the cpu and cuda engines, whose names torch shares."""
    return torch.device(engine.name)
