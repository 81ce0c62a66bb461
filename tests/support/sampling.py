"""A pytest plugin for slow machines: `pytest -p tests.support.sampling --sample 0.05` runs that share of the tests."""

import random


def pytest_addoption(parser):
    parser.addoption("--sample", type=float, default=1.0, help="run this fraction of the tests")
    parser.addoption("--sample-seed", type=int, default=0, help="which sample")


def pytest_collection_modifyitems(config, items):
    def is_drawn(item):
        """It depends on no other test, so a new test does not reshuffle the sample."""
        return random.Random(f"{config.option.sample_seed} {item.nodeid}").random() < config.option.sample

    config.hook.pytest_deselected(items=[item for item in items if not is_drawn(item)])
    items[:] = filter(is_drawn, items)
