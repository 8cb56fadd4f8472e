import pytest

from fedmask.common.schema import SchemaError, parse_as, to_dict
from fedmask.training.config import FederatedHyperparameters, Hyperparameters, Recipe

AUGMENT = {"zoom": [1, 2], "shift": 0, "rotation": 0, "mosaic": 0, "camera": 0}
SETTINGS = {"epochs": 1, "batch_size": 8, "lr": 0.1, "weight_decay": 0, "augment": AUGMENT}


def test_signed_keys_keep_their_names_and_order():
    stored = to_dict(parse_as(FederatedHyperparameters, SETTINGS, "test"))
    assert list(stored) == ["epochs", "batch_size", "lr", "weight_decay", "augment", "optimizer"]
    assert list(stored["augment"]) == [*AUGMENT, "mixup", "distort"]


def test_degrade_is_stored_last_if_it_is_not_0():
    settings = SETTINGS | {"augment": AUGMENT | {"degrade": 0.5}}
    stored = to_dict(parse_as(FederatedHyperparameters, settings, "test"))
    assert list(stored["augment"].items())[-1] == ("degrade", 0.5)


@pytest.mark.parametrize(
    ("key", "value"), [("batch_size", 2048), ("lr", 2), ("weight_decay", 2), ("optimizer", "sgd")]
)
def test_federated_bounds_are_narrower(key, value):
    settings = SETTINGS | {key: value}
    assert to_dict(parse_as(Hyperparameters, settings, "test"))[key] == value
    with pytest.raises(SchemaError, match=key):
        parse_as(FederatedHyperparameters, settings, "test")


def test_job_config_is_stored_under_the_documented_keys(classifier_config):
    aliases = {"lr", "drops", "drop", "average", "draw_masks", "holdout"}
    assert aliases <= to_dict(classifier_config).keys()


def test_unused_data_settings_do_not_change_the_run_identity(classifier_config):
    assert not {"two_class", "hard_negatives"} & to_dict(classifier_config).keys()


def test_recipe_from_hyperparameters_copies_every_field():
    source = parse_as(Hyperparameters, SETTINGS | {"optimizer": "muon"}, "test")
    recipe = Recipe.from_hyperparameters(source, "constant")
    assert vars(source).items() <= vars(recipe).items()
    assert recipe.schedule == "constant"
    assert recipe.averaging_fraction == 0
