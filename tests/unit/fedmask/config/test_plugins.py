import pytest

from fedmask.common.errors import ConfigError
from fedmask.config.plugins import load_plugin_class, use_plugin_directory


def test_class_is_loadable_only_from_the_current_directory(tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "example_plugin.py").write_text(f"class Network: name = '{name}'")
        with use_plugin_directory(tmp_path / name):
            assert load_plugin_class("example_plugin.Network").name == name
    with pytest.raises(ConfigError, match="--config-dir"):
        load_plugin_class("example_plugin.Network")


def test_installed_modules_are_never_loaded(tmp_path):
    with use_plugin_directory(tmp_path):
        with pytest.raises(ConfigError, match="not part of fedmask"):
            load_plugin_class("subprocess.Popen")
        (tmp_path / "subprocess.py").touch()
        with pytest.raises(ConfigError, match="another module"):
            load_plugin_class("subprocess.Popen")
