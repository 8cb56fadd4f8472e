"""Accuracy plots, as matplotlib figures."""

import io
import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from matplotlib.typing import ColorType

from fedmask.common.arrays import FloatArray

DPI = 110
_MAX_COLUMNS = 2
_MAX_SINGLE_COLUMN_LEGEND_ENTRIES = 6
_MAX_ROUNDS_WITH_MARKERS = 9
_BASELINE_STYLES = ("--", ":", "-.")


class Series(NamedTuple):
    """The (seeds, rounds) accuracy, with NaN where a round was not evaluated."""

    accuracy: FloatArray

    @property
    def mean(self) -> FloatArray:
        """(rounds,) means over the seeds."""
        return np.asarray(self.accuracy.mean(0))


type NamedSeries = Mapping[str, Series]


def plot_accuracy_by_round(
    panels: Mapping[str, NamedSeries],
    baselines: NamedSeries | None = None,
    *,
    sequential_colors: bool = False,
) -> Figure:
    """Plot series in one or more panels, which have the same accuracy axis.

    Args:
        panels: Each panel's series, by the panel's title.
        baselines: Series that are drawn in every panel, in black.
        sequential_colors: Whether the series have an order, which a colormap should show.
    """
    baselines = baselines or {}
    column_count = min(len(panels), _MAX_COLUMNS)
    row_count = math.ceil(len(panels) / column_count)
    figure = Figure(figsize=(1 + 6 * column_count, 4.4 * row_count), dpi=DPI, layout="constrained")
    for position, (title, panel) in enumerate(panels.items(), 1):
        first_axes = figure.axes[0] if figure.axes else None
        axes = figure.add_subplot(row_count, column_count, position, sharey=first_axes)
        colors = _select_colors(len(panel), sequential=sequential_colors)
        for (name, series), color in zip(panel.items(), colors, strict=True):
            _draw_series(axes, name, series, color)
        for (name, series), line_style in zip(baselines.items(), cycle(_BASELINE_STYLES)):
            _draw_series(axes, name, series, "black", line_style)
        _label_panel(axes, title)

    all_series = [series for panel in [*panels.values(), baselines] for series in panel.values()]
    if len(all_series) > 1:
        _zoom_to_late_rounds(figure.axes[0], all_series)
    return figure


def plot_final_accuracy(
    names: Sequence[str],
    accuracies: Sequence[FloatArray],
    train_accuracies: Sequence[float | None] = (),
) -> Figure:
    """Plot the mean and the range of each name's (seeds,) accuracies, from top to bottom."""
    figure = Figure(figsize=(8, 1 + 0.26 * len(names)), dpi=DPI, layout="constrained")
    axes = figure.subplots()
    rows = range(len(names))
    means = np.array([values.mean() for values in accuracies])
    ranges = np.array([[values.min(), values.max()] for values in accuracies])
    axes.errorbar(means, rows, xerr=abs(ranges.T - means), fmt="o", capsize=3, label="Held out")
    if any(value is not None for value in train_accuracies):
        axes.plot(np.array(train_accuracies, float), rows, "x", label="Training faces")
        figure.legend(loc="outside upper right", frameon=False, fontsize=9, ncols=2)
    axes.set_yticks(rows, [escape_math(name) for name in names], fontsize=9)
    axes.set(xlabel="Accuracy after the last round", ylim=(len(names) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    apply_style(axes)
    return figure


def encode_png(figure: Figure) -> bytes:
    """Render `figure` as PNG."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _select_colors(count: int, *, sequential: bool) -> list[ColorType]:
    if sequential:
        return list(colormaps["viridis_r"](np.linspace(0.08, 0.95, count)))
    return [f"C{index}" for index in range(count)]


def _draw_series(
    axes: Axes, name: str, series: Series, color: ColorType, line_style: str = "-"
) -> None:
    is_evaluated = np.isfinite(series.mean)
    rounds = np.flatnonzero(is_evaluated) + 1
    accuracy = series.accuracy[:, is_evaluated]
    mean = accuracy.mean(0)
    marker = "." if len(mean) <= _MAX_ROUNDS_WITH_MARKERS else ""
    label = escape_math(name)
    axes.plot(rounds, mean, label=label, marker=marker, color=color, linestyle=line_style)
    if len(accuracy) > 1:
        lowest, highest = accuracy.min(0), accuracy.max(0)
        axes.fill_between(rounds, lowest, highest, color=color, alpha=0.1, linewidth=0)


def _label_panel(axes: Axes, title: str) -> None:
    axes.set(title=escape_math(title), xlabel="Round", ylabel="Accuracy")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    apply_style(axes)
    column_count = 1 if len(axes.lines) <= _MAX_SINGLE_COLUMN_LEGEND_ENTRIES else 2
    axes.legend(loc="lower right", frameon=False, fontsize=8, ncols=column_count)


def _zoom_to_late_rounds(axes: Axes, all_series: Sequence[Series]) -> None:
    """Fit the accuracy axis to the last three quarters of the rounds; the first are near chance."""
    late_means = np.concatenate([series.mean[len(series.mean) // 4 :] for series in all_series])
    if np.isfinite(late_means).any():
        axes.set_ylim(np.nanmin(late_means) - 0.03, min(np.nanmax(late_means) + 0.02, 1.005))


def escape_math(text: str) -> str:
    """Escape dollar signs, between which matplotlib would parse a formula."""
    return text.replace("$", r"\$")


def apply_style(axes: Axes) -> None:
    """Give `axes` a light grid, and no frame at the top or right."""
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
