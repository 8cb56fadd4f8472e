import pytest

from fedmask.data.split_names import Split, parse_split_name


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("train Training train2017 trainval train_val obj_train_data", Split.TRAINING),
        ("val2017 WIDER_val Validation test-dev2017 obj_valid_data valImages", Split.HELD_OUT),
        ("covid_test val_notes latest images data 2017", None),
    ],
)
def test_split_names(names, expected):
    assert {parse_split_name(name) for name in names.split()} == {expected}
