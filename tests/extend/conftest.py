import pytest

from primlet.kernels.formulas.eltwise import ELTWISE
from primlet.pd.implementation import ADDED
from primlet.pd.registry import PRIMITIVES
from primlet.primitives.call_cache import clear_caches


@pytest.fixture(autouse=True)
def nothing_stays_added():
    """Other tests walk these tables."""
    before = [(table, dict(table)) for table in (ELTWISE, ADDED, PRIMITIVES)]
    yield
    for table, entries in before:
        table.clear()
        table.update(entries)
    clear_caches()
