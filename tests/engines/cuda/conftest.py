import pytest


@pytest.fixture
def torch(engine):
    torch = pytest.importorskip("torch")
    with torch.cuda.device(engine.name):
        yield torch
