import pickle

from fedmask.common.errors import ConfigError, format_error


def test_message_joins_cause_and_remedy():
    assert str(ConfigError("side=3: too small", "use 32")) == "side=3: too small; use 32"
    assert str(ConfigError("side=3: too small")) == "side=3: too small"


def test_pickling_keeps_type_cause_and_remedy():
    error = pickle.loads(pickle.dumps(ConfigError("a; b", "c")))
    assert (type(error), error.cause, error.remedy) == (ConfigError, "a; b", "c")
    assert str(error) == "a; b; c"


def test_os_error_is_formatted_with_its_file_name():
    assert format_error(OSError(28, "No space left", "a.db")) == "a.db: No space left"
    assert format_error(OSError(111, "Connection refused")) == "Connection refused"
