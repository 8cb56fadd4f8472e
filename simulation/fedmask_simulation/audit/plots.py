"""The figure of each audit, as a PNG."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fedmask.common.arrays import BoolArray, FloatArray, ImageArray
from fedmask_simulation.audit.outcomes import Condition
from fedmask_simulation.audit.roc import RocCurve
from fedmask_simulation.reporting.plots import DPI, apply_style, encode_png

_BIN_COUNT = 60
_MIN_PLOTTED_RATE = 1e-3
_MAX_SHEET_COLUMNS = 16
# In `full_model` mode, the deployed site's curve is also that of the control without noise.
_LINE_STYLES = {Condition.DEPLOYED: "-", Condition.NO_NOISE: "--", Condition.SHUFFLED: "-"}


def plot_score_histograms(samples: Mapping[Condition, tuple[FloatArray, BoolArray]]) -> bytes:
    """Plot the scores of included and of excluded canaries, from `(scores, is_member)` pairs."""
    figure = Figure(figsize=(11, 3.2), dpi=DPI, layout="constrained")
    for position, (condition, (scores, is_member)) in enumerate(samples.items(), 1):
        axes = figure.add_subplot(1, len(samples), position)
        edges = np.histogram_bin_edges(scores, _BIN_COUNT).tolist()
        axes.hist(scores[is_member], edges, alpha=0.6, label="included")
        axes.hist(scores[~is_member], edges, alpha=0.6, label="excluded")
        axes.set(title=condition, xlabel="Gradient score", ylabel="Canaries")
        apply_style(axes)
    figure.axes[0].legend(frameon=False, fontsize=8)
    return encode_png(figure)


def plot_roc_curves(
    panels: Mapping[str, Mapping[Condition, RocCurve]], ceiling: RocCurve | None
) -> bytes:
    """Plot each panel's curves on logarithmic axes, with chance and `ceiling`."""
    figure = Figure(figsize=(11, 4.6), dpi=DPI, layout="constrained")
    limits = (_MIN_PLOTTED_RATE, 1.1)
    for position, (title, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), position)
        for condition, curve in curves.items():
            axes.loglog(*curve, label=condition, linestyle=_LINE_STYLES[condition])
        if ceiling:
            axes.loglog(*ceiling, label="ceiling", color="black")
        axes.loglog(limits, limits, label="chance", color="black", linestyle=":")
        axes.set(title=title, xlim=limits, ylim=limits)
        axes.set(xlabel="False-positive rate", ylabel="True-positive rate")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=1))
        axes.legend(loc="lower right", frameon=False, fontsize=8)
        apply_style(axes)
    return encode_png(figure)


def plot_contact_sheet(sheets: Mapping[int, Mapping[str, ImageArray]]) -> bytes:
    """Show named rows of (n, size, size, 3) BGR faces, for each of the sites' face counts."""
    figure = Figure(figsize=(11, 2.2 * len(sheets)), dpi=DPI, layout="constrained")
    for position, (face_count, rows) in enumerate(sheets.items(), 1):
        faces = np.stack([row[:_MAX_SHEET_COLUMNS] for row in rows.values()])
        row_count, column_count = faces.shape[:2]
        bgr = np.vstack([np.hstack(list(row)) for row in faces])
        axes = figure.add_subplot(len(sheets), 1, position, anchor="W")
        axes.imshow(bgr[..., ::-1], extent=(0, column_count, row_count, 0))
        axes.set_title(f"Sites of {face_count} faces", loc="left")
        axes.set_yticks(np.arange(row_count) + 0.5, list(rows))
        axes.set_xticks([])
    return encode_png(figure)
