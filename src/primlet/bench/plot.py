"""A report drawn as bandwidth against row length. It needs matplotlib."""

import io
import itertools

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from primlet.bench.report import Report, row_length
from primlet.bench.timing import COPY, OURS

_INK, _GREY, _FAINT = "#1f2328", "#656d76", "#e6e9ed"
_COLOURS = {  # from Okabe and Ito's palette, which colour-blind readers can tell apart
    OURS: "#0072b2",
    COPY: _GREY,
    "torch": "#d55e00",
    "torch.compile": "#e69f00",
    "oneDNN": "#009e73",
    "cuDNN": "#009e73",
    "onnxruntime": "#cc79a7",
    "SciPy": "#e69f00",
    "dpnp": "#cc79a7",
}
_STYLE = {
    "font.size": 10,
    "text.color": _INK,
    "text.parse_math": False,  # a device's name is not a formula
    "axes.edgecolor": _GREY,
    "axes.labelcolor": _GREY,
    "axes.labelpad": 8,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": _FAINT,
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "ytick.major.size": 0,
    "svg.hashsalt": "primlet",  # so that the same figures give the same file
}
_LABEL_HEIGHT = 0.05
"""As a fraction of the axes' height."""
_MOST_TICKS = 12


def rendered(report: Report, file_format: str) -> bytes:
    """The bytes of a "png" or "svg" file."""
    file = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]):
        drawn(report).savefig(file, format=file_format, dpi=180, metadata={"Date": None})
    return file.getvalue()


def drawn(report: Report) -> Figure:
    figure = Figure((8.4, 4.8))
    axes = figure.add_axes((0.09, 0.18, 0.765, 0.645))
    ends = {name: _draw_line(axes, report, name) for name in report.contenders}
    _draw_scales(axes, [row_length(timing) for timing in report.timings])
    _name_lines(axes, ends)
    figure.text(0.025, 0.93, report.title, size=14, weight="bold")
    figure.text(0.025, 0.875, report.machine, color=_GREY)
    figure.text(0.025, 0.025, report.credits, color=_GREY, size=7.5)
    return figure


def _draw_line(axes: Axes, report: Report, name: str) -> float:
    """Returns the bandwidth at its right end."""
    timings = [timing for timing in report.timings if name in timing.seconds]
    bandwidths = [timing.bandwidth(name) for timing in timings]
    (line,) = axes.plot(list(map(row_length, timings)), bandwidths, label=name, color=_COLOURS.get(name, _INK))
    line.set(linewidth=1.5, marker="o", markersize=5, markeredgecolor="white", clip_on=False, zorder=3)
    if name == OURS:
        line.set(linewidth=3, markersize=8, zorder=4)
    elif name == COPY:
        line.set(linestyle=(0, (4, 3)), marker="" if len(timings) > 1 else "_", markeredgecolor=_GREY, markersize=30)
    return bandwidths[-1]


def _draw_scales(axes: Axes, lengths: list[int]) -> None:
    ticks = lengths[:: -(-len(lengths) // _MOST_TICKS)]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{length:,}" for length in ticks])
    axes.minorticks_off()
    axes.margins(0.025, 0.08)
    axes.set(xlabel="row length", ylabel="GB/s (higher is faster)", ylim=(0, None))
    axes.grid(axis="y")


def _name_lines(axes: Axes, ends: dict[str, float]) -> None:
    """Each name stands beside its line's end, or as near as the others let it."""
    names = sorted(ends, key=ends.__getitem__)
    heights = spread([ends[name] / axes.get_ylim()[1] for name in names], _LABEL_HEIGHT)
    for name, height in zip(names, heights):
        colour, weight = _COLOURS.get(name, _INK), "bold" if name == OURS else "normal"
        axes.text(1.005, height, name, transform=axes.transAxes, color=colour, weight=weight, va="center")


def spread(heights: list[float], gap: float) -> list[float]:
    """Rising heights moved `gap` apart. It is the mean of pushing them all up and pushing them all down."""
    up = itertools.accumulate(heights, lambda below, height: max(height, below + gap))
    down = list(itertools.accumulate(reversed(heights), lambda above, height: min(height, above - gap)))
    return [(high + low) / 2 for high, low in zip(up, reversed(down))]
