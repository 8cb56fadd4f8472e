from fedmask.config.overrides import parse_overrides, split_arguments


def test_existing_file_with_an_equals_sign_is_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "day=1").mkdir()
    assert split_arguments(["a.jpg", "day=1", "day=2"]) == (["a.jpg", "day=1"], ["day=2"])


def test_last_override_takes_precedence_and_values_may_contain_equals_signs():
    assert parse_overrides(["a=1", "b=x?y=z", "a=2"]) == {"a": "2", "b": "x?y=z"}
