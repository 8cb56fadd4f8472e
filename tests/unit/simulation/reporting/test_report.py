import numpy as np
from matplotlib.colors import to_rgb

from fedmask_simulation.reporting.curves import Curve
from fedmask_simulation.reporting.report import create_figures
from tests.helpers.simulation import make_run


def make_curve(arm, final_accuracy, **swept_values):
    return Curve(make_run(arm, swept_values), np.array([[0.25, final_accuracy]]))


def get_plotted_accuracies(axes):
    return {line.get_label(): line.get_ydata().tolist() for line in axes.lines}


def test_single_curve_has_one_figure_with_the_experiment_title():
    figures = create_figures([make_curve("Federated", 0.5)], "Title")
    assert list(figures) == ["accuracy.png"]
    (axes,) = figures["accuracy.png"].axes
    assert axes.get_title() == "Title"
    assert get_plotted_accuracies(axes) == {"Federated": [0.25, 0.5]}


def test_swept_arm_has_a_panel_with_the_other_arms_as_baselines():
    curves = [
        make_curve("Swept", 0.5, lr="0.1"),
        make_curve("Swept", 0.6, lr="0.2"),
        make_curve("Central", 0.9),
    ]
    figures = create_figures(curves, "Title")

    (axes,) = figures["accuracy.png"].axes
    assert axes.get_title() == "Swept"
    assert get_plotted_accuracies(axes) == {
        "lr=0.1": [0.25, 0.5],
        "lr=0.2": [0.25, 0.6],
        "Central": [0.25, 0.9],
    }
    brightness = [sum(to_rgb(line.get_color())) for line in axes.lines]
    assert brightness[0] > brightness[1] > brightness[2]

    (axes,) = figures["final.png"].axes
    names = [label.get_text() for label in axes.get_yticklabels()]
    assert names == ["Swept: lr=0.1", "Swept: lr=0.2", "Central"]
    assert axes.lines[0].get_xdata().tolist() == [0.5, 0.6, 0.9]


def test_categorical_sweep_uses_the_default_color_cycle():
    curves = [make_curve("Swept", 0.5, split=name) for name in ("even", "size")]
    (axes,) = create_figures(curves, "Title")["accuracy.png"].axes
    assert [line.get_color() for line in axes.lines] == ["C0", "C1"]
