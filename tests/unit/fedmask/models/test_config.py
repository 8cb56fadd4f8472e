from dataclasses import replace

import pytest

from fedmask.common.schema import SchemaError, to_dict
from fedmask.models.component_config import PanNeckConfig
from fedmask.models.config import resize_model_config
from fedmask.models.family import ModelFamily
from tests.helpers.config import load_training_config


def load_model_config(name):
    return load_training_config(f"model={name}").model


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("srnet20", ModelFamily.CLASSIFIER),
        ("classifier_teacher", ModelFamily.CLASSIFIER),
        ("drfl", ModelFamily.LOCATOR),
        ("rhf_small", ModelFamily.DETECTOR),
    ],
)
def test_family_is_known_but_not_stored(name, family):
    config = load_model_config(name)
    assert config.family is family
    assert "family" not in to_dict(config)


def test_drfl_head_kind_is_not_stored():
    assert list(to_dict(load_model_config("drfl"))["head"]) == ["priors", "variances"]


def test_dynamic_loss_requires_one_prior_per_level():
    config = load_model_config("drfl")
    head = replace(config.head, priors=((8, 16), (32,), (64,)))
    with pytest.raises(ValueError, match="one size per level"):
        replace(config, head=head)


def test_only_the_yolo_head_takes_a_loss():
    yolo = load_model_config("am_nfpn_small")
    with pytest.raises(ValueError, match="the yolo head needs a loss"):
        replace(yolo, loss=None)
    with pytest.raises(ValueError, match="the rcnn head takes none"):
        replace(load_model_config("rhf_small"), loss=yolo.loss)


def test_rcnn_head_requires_equal_neck_widths():
    neck = PanNeckConfig(kind="en_pan", widths=(16, 16, 32), depth=1)
    with pytest.raises(ValueError, match=r"equal neck\.widths"):
        replace(load_model_config("rhf_small"), neck=neck)


def test_resize_changes_only_the_size():
    config = load_model_config("drfl")
    assert resize_model_config(config, 128) == replace(config, size=128)
    assert resize_model_config(config, None) == config


def test_resize_validates_the_size():
    with pytest.raises(SchemaError, match="start_size: size"):
        resize_model_config(load_model_config("drfl"), 100)
