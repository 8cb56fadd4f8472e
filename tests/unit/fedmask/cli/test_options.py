import pytest

from fedmask.cli.options import parse_arguments
from fedmask.common.errors import ConfigError


def test_paths_and_overrides_are_separated():
    assert parse_arguments(["a", "epochs=1", "b"]) == (["a", "b"], ["epochs=1"])


def test_path_is_required_unless_optional():
    with pytest.raises(ConfigError, match="missing SOURCE"):
        parse_arguments(["side=640"], required="SOURCE")
    assert parse_arguments(["side=640"], required=None) == ([], ["side=640"])
