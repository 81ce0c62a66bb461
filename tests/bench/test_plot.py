"""The plot shows the report's figures."""

import numpy as np
import pytest

from tests.support.optional import import_peer


@pytest.fixture
def plot():
    import_peer("matplotlib")
    from primlet.bench import plot

    return plot


def test_each_contender_has_a_line_of_bandwidth_against_row_length(plot, report):
    (axes,) = plot.drawn(report).axes
    lines = {line.get_label(): line.get_xydata().round(6).tolist() for line in axes.lines}
    assert lines == {"primlet": [[10, 8], [1000, 20]], "copy": [[10, 16], [1000, 16]], "torch": [[1000, 4]]}
    assert [text.get_text() for text in axes.texts] == ["torch", "copy", "primlet"]
    assert axes.get_ylim()[0] == 0


def test_a_devices_name_is_drawn_as_text(plot, report):
    assert report.machine.encode() in plot.rendered(report, "svg")


def test_only_names_that_would_overlap_are_moved(plot):
    np.testing.assert_allclose(plot.spread([0.1, 0.5, 0.5, 0.5, 0.9], 0.05), [0.1, 0.45, 0.5, 0.55, 0.9])
