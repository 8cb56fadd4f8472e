import pytest

from fedmask.config.loader import load_config
from fedmask.search.config import SearchJobConfig
from fedmask.search.space import SearchSpace


@pytest.fixture(scope="session")
def space():
    """The default choices, for a network of width 4 on 32 px crops."""
    overrides = ["model=resnet18", "model.width=4", "model.size=32"]
    config = load_config(SearchJobConfig, "search", overrides)
    return SearchSpace(config.model, config.choices)
