from fedmask.config.loader import load_config
from fedmask.storage.settings_file import SettingsFile
from fedmask_client.config import SiteConfig


def test_comments_spaces_and_line_endings_are_ignored(tmp_path):
    path = tmp_path / "settings.txt"
    path.write_text("# note\r\n a = 1  # why\r\n\r\nurl=http://h/#x?y=z", "utf-8-sig")
    assert SettingsFile(path).read_overrides() == ["a=1", "url=http://h/#x?y=z"]


def test_appended_overrides_come_last(tmp_path):
    settings_file = SettingsFile(tmp_path / "settings.txt")
    settings_file.create(["a=1"])
    settings_file.append_overrides(["a=2"])
    assert settings_file.read_overrides() == ["a=1", "a=2"]


def test_quoted_values_are_loaded(tmp_path):
    path = tmp_path / "settings.txt"
    path.write_text(
        'webhook = "https://example.org/a?b=c"  # why\nprivacy.mode="full_model"\n'
        "page_port='8480'\nmqtt='null'\npeers=\"[]\"\ncollect='false'\n"
    )
    expected = [
        "webhook=https://example.org/a?b=c",
        "privacy.mode=full_model",
        "page_port=8480",
        "collect=false",
    ]
    actual = SettingsFile(path).read_overrides()
    assert load_config(SiteConfig, "client", actual) == load_config(SiteConfig, "client", expected)


def test_quoted_value_may_contain_a_comment_character(tmp_path):
    path = tmp_path / "settings.txt"
    path.write_text('a="ward #2" # "why"\nb=1 # c="2"')
    assert SettingsFile(path).read_overrides() == ['a="ward #2"', "b=1"]
