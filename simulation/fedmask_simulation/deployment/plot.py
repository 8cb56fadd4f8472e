"""The plot of each arm's gain in accuracy."""

import math
from collections.abc import Mapping

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedmask_simulation.deployment.aggregation import (
    START,
    Estimate,
    ScenarioResults,
    sort_variants,
)
from fedmask_simulation.deployment.results import Variant, View
from fedmask_simulation.reporting.plots import DPI, apply_style, escape_math

_MAX_COLUMNS = 3
_CELL_WIDTH = 0.75  # of the distance between two cells
_MARKERS = "osD^vP*X"


def plot_gains(scenarios: Mapping[str, ScenarioResults]) -> Figure:
    """Plot a panel for each scenario, with the mean gain and its spread by cell and variant."""
    variants = sort_variants(
        variant
        for results in scenarios.values()
        for variant in results.variants
        if variant != START
    )
    column_count = min(len(scenarios), _MAX_COLUMNS)
    row_count = math.ceil(len(scenarios) / column_count)
    size = (3 + 4 * column_count, 3.6 * row_count)
    figure = Figure(figsize=size, dpi=DPI, layout="constrained")
    handles: dict[str, Artist] = {}
    for position, (name, results) in enumerate(scenarios.items(), 1):
        axes = figure.add_subplot(row_count, column_count, position)
        _draw_panel(axes, results, variants)
        axes.set(title=escape_math(name), xlabel="Sites, and labels at each")
        axes.set_ylabel("Gain in accuracy (points)")
        panel_handles, labels = axes.get_legend_handles_labels()
        handles |= dict(zip(labels, panel_handles, strict=True))
    if titles := [variant.title for variant in variants if variant.title in handles]:
        legend_handles = [handles[title] for title in titles]
        figure.legend(legend_handles, titles, loc="outside right upper", frameon=False, fontsize=9)
    return figure


def _draw_panel(axes: Axes, results: ScenarioResults, variants: list[Variant]) -> None:
    for variant_index, variant in enumerate(variants):
        offset = _CELL_WIDTH * ((variant_index + 0.5) / len(variants) - 0.5)
        for cell_index, cell in enumerate(results.cells):
            gains = results.compute_gains(cell, variant, View.MODEL)
            if gain := Estimate.from_values(100 * value for value in gains.values()):
                axes.errorbar(
                    cell_index + offset,
                    gain.mean,
                    yerr=gain.spread,
                    marker=_MARKERS[variant_index % len(_MARKERS)],
                    linestyle="none",
                    color=f"C{variant_index}",
                    capsize=2,
                    label=variant.title,
                )
    labels = [f"{cell.site_count} of {results.get_site_size(cell)}" for cell in results.cells]
    axes.set_xticks(range(len(labels)), labels)
    axes.set_xlim(-0.5, len(labels) - 0.5)
    axes.axhline(0, color="black", linewidth=0.8)
    apply_style(axes)
    axes.grid(axis="x", visible=False)
    for cell_index in range(1, len(labels), 2):
        axes.axvspan(cell_index - 0.5, cell_index + 0.5, color="black", alpha=0.04, linewidth=0)
