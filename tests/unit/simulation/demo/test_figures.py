import numpy as np
import pytest

from fedmask.data.face_crops import FaceCrops
from fedmask.vision.labels import LABEL_COLORS_BGR, Label
from fedmask_simulation.demo.figures import draw_comparison, plot_demo_accuracy
from tests.helpers.demo import make_measurements


@pytest.mark.parametrize("is_sample", [False, True])
def test_plot_shows_both_conditions_and_the_highest_epsilon(is_sample):
    (axes,) = plot_demo_accuracy(make_measurements(is_sample=is_sample)).axes
    infrared, daylight = axes.lines
    np.testing.assert_array_equal(infrared.get_xydata(), [[0, 0.6], [1, 0.7], [2, 0.8]])
    assert daylight.get_label() == "Daylight: 97.0% before, 96.0% after"
    assert "at most 7.50" in axes.get_title()
    assert ("no benchmark" in axes.get_title()) == is_sample


def test_comparison_shows_each_model_and_marks_its_errors():
    crops = np.full((1, 96, 96, 3), 128, np.uint8)
    faces = FaceCrops.concatenate([(crops, np.array([Label.mask]))])
    before, after = np.eye(3)[[[Label.no_mask], [Label.mask]]]
    image = draw_comparison(faces, make_measurements(), before=before, after=after)

    def count_pixels(color):
        return [(half == color).all(2).sum() for half in np.hsplit(image[100:160], 2)]

    assert np.sign(count_pixels(LABEL_COLORS_BGR[Label.no_mask])).tolist() == [1, 0]
    assert np.sign(count_pixels(LABEL_COLORS_BGR[Label.mask])).tolist() == [0, 1]
    assert np.sign(count_pixels((0, 0, 0))).tolist() == [1, 0]
