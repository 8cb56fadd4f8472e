import io

import numpy as np
import pytest
from PIL import Image

from fedmask_simulation.reporting.plots import (
    Series,
    encode_png,
    plot_accuracy_by_round,
    plot_final_accuracy,
)

RISING = Series(np.array([[0.25, 0.7, 0.8, 0.85], [0.35, 0.7, 0.8, 0.95]]))
CONSTANT = Series(np.full((1, 4), 0.75))


def test_series_is_drawn_by_round_with_the_range_of_its_seeds():
    (axes,) = plot_accuracy_by_round({"Title": {"rising": RISING}}).axes
    assert [axes.get_title(), axes.get_xlabel(), axes.get_ylabel()] == [
        "Title",
        "Round",
        "Accuracy",
    ]
    (line,) = axes.lines
    assert line.get_xydata().round(6).tolist() == [[1, 0.3], [2, 0.7], [3, 0.8], [4, 0.9]]
    (band,) = axes.collections
    band_accuracies = band.get_paths()[0].vertices[:, 1]
    assert [band_accuracies.min(), band_accuracies.max()] == pytest.approx([0.25, 0.95])
    assert axes.get_ylim()[0] < 0.3


def test_line_connects_the_evaluated_rounds():
    (axes,) = plot_accuracy_by_round({"": {"a": Series(np.array([[np.nan, 0.5, np.nan, 1]]))}}).axes
    assert axes.lines[0].get_xydata().tolist() == [[2, 0.5], [4, 1]]


def test_baselines_are_in_every_panel_and_the_axis_omits_early_rounds():
    panels = {title: {f"in {title}": RISING} for title in "ABC"}
    figure = plot_accuracy_by_round(panels, {"central": CONSTANT, "single": CONSTANT})
    for title, axes in zip("ABC", figure.axes, strict=True):
        legend = [text.get_text() for text in axes.get_legend().get_texts()]
        assert legend == [f"in {title}", "central", "single"]
        styles = [(line.get_color(), line.get_linestyle()) for line in axes.lines]
        assert styles == [("C0", "-"), ("black", "--"), ("black", ":")]
        assert axes.get_ylim() == pytest.approx((0.67, 0.92))


def test_final_accuracy_has_a_row_with_an_error_bar_for_each_name():
    (axes,) = plot_final_accuracy(["A", "B"], np.array([[0.25, 0.75], [0.625, 0.875]])).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["A", "B"]
    assert axes.yaxis_inverted()
    points, _, (bars,) = axes.containers[0]
    assert points.get_xydata().tolist() == [[0.5, 0], [0.75, 1]]
    assert [segment[:, 0].tolist() for segment in bars.get_segments()] == [
        [0.25, 0.75],
        [0.625, 0.875],
    ]


def test_png_renders_with_dollar_signs_and_without_any_accuracy():
    unevaluated = Series(np.full((1, 2), np.nan))
    figure = plot_accuracy_by_round({"$^$": {"$_$": unevaluated, "other": unevaluated}})
    image = Image.open(io.BytesIO(encode_png(figure)))
    assert image.format == "PNG"
    assert image.size == (770, 484)
