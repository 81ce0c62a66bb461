"""The stopwatch against the profiling events of the work that it times."""

import pytest

import primlet as pl
from primlet.bench import sycl_clock, sycl_stopwatch
from primlet.bench.sycl_stopwatch import SyclStopwatch

pytestmark = pytest.mark.engines("sycl")


class Recorded:
    """A queue that keeps the event of each copy."""

    def __init__(self, queue):
        self.submit_barrier, self.sycl_device = queue.submit_barrier, queue.sycl_device
        self._queue, self.copies = queue, []

    def memcpy_async(self, *arguments):
        self.copies.append(self._queue.memcpy_async(*arguments))


def stopwatch_on(engine, *properties):
    """And a call for it to time."""
    queue = sycl_clock._queue(engine, *properties)
    blocks = [sycl_clock._block(queue, 1 << 20) for _ in range(4)]
    stopwatch = SyclStopwatch(Recorded(queue), *blocks[:2])
    return stopwatch, lambda: stopwatch.queue.memcpy_async(*blocks[2:], 1 << 20)


@pytest.mark.parametrize("properties", [("in_order",), ()], ids=["in order", "out of order"])
def test_it_spans_every_call_and_none_of_the_head_start(engine, properties):
    stopwatch, call = stopwatch_on(engine, *properties)
    nanoseconds = round(1e9 * stopwatch(call, 3))
    later = stopwatch.queue.submit_barrier()
    later.wait()
    *ballast, first, second, third = stopwatch.queue.copies
    calls = first, second, third
    spanned = max(each.profiling_info_end for each in calls) - min(each.profiling_info_start for each in calls)
    assert 0 < spanned <= nanoseconds <= later.profiling_info_end - max(each.profiling_info_end for each in ballast)


def test_the_head_start_grows_with_the_batch(engine):
    stopwatch, _ = stopwatch_on(engine, "in_order")
    stopwatch._ballast_seconds = sycl_stopwatch.HEAD_START_SECONDS_PER_CALL / 2
    stopwatch(lambda: None, 8)
    assert len(stopwatch.queue.copies) == 16


@pytest.mark.parametrize("timestamps", [(0, 0), (0, 900), (900, 0), (900, 900)], ids=str)
def test_a_missing_timestamp_is_an_error(engine, monkeypatch, timestamps):
    (stopwatch, call), answers = stopwatch_on(engine, "in_order"), iter(2 * timestamps)
    monkeypatch.setattr(sycl_stopwatch, "timestamp", lambda event: next(answers))
    with pytest.raises(pl.EngineError, match="gave the timestamps {} and {}".format(*timestamps)):
        stopwatch(call, 1)


def test_a_batch_in_which_the_clock_wraps_is_timed_again(engine, monkeypatch):
    (stopwatch, call), answers = stopwatch_on(engine, "in_order"), iter([2**38, 50, 1000, 4000])
    stopwatch._ballast_seconds = 1.0
    monkeypatch.setattr(sycl_stopwatch, "timestamp", lambda event: next(answers))
    assert stopwatch(call, 1) == 3e-6
