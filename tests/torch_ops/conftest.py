"""The folder is not named torch, which could shadow the package."""

from functools import partial

import pytest

from tests.support.optional import import_peer

torch = import_peer("torch")


@pytest.fixture
def device(engine):
    """Tests that take it are marked for the cpu and cuda engines, whose names torch shares."""
    return torch.device(engine.name)


@pytest.fixture
def compiled():
    """torch.compile, with nothing left from another test or run."""
    torch.compiler.reset()
    with torch.compiler.config.patch(force_disable_caches=True):
        yield partial(torch.compile, fullgraph=True, backend="aot_eager")


@pytest.fixture
def alone(device, monkeypatch):
    """A group of this process only. On a GPU it is NCCL's, which takes no two ranks on one device."""
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(name, "lo")
    dist = torch.distributed
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield dist.group.WORLD
    dist.destroy_process_group()


@pytest.fixture(scope="session")
def started():
    every = []
    yield every
    for ranks in every:
        ranks.stop()


@pytest.fixture
def ranks(started, tmp_path):
    """Four processes, which a 2x2 mesh needs. They are slow to start, so they serve until one dies."""
    from tests.torch_ops.ranks import Ranks  # only once torch is known to be there

    if not (started and all(process.is_alive() for process in started[-1].processes)):
        started.append(Ranks(4, tmp_path))
    return started[-1]
