from pathlib import Path

import pytest

from fedmask.common.errors import ConfigError
from fedmask.data.class_mapping import (
    ClassOccurrence,
    UnknownClassError,
    parse_class_map,
    resolve_class_names,
)
from fedmask.vision.labels import UNLABELED, Label


def list_occurrences(*names, path="a.xml"):
    return [ClassOccurrence(name, Path(path)) for name in names]


def test_parse_class_map():
    class_map = parse_class_map(["Bad Mask= incorrect", "a=b=mask", "head=face", "cat=ignore"])
    assert class_map == {
        "badmask": Label.incorrect,
        "a=b": Label.mask,
        "head": UNLABELED,
        "cat": None,
    }


@pytest.mark.parametrize("argument", ["mask", "cat=", "cat=dog", "cat=1"])
def test_invalid_map_argument(argument):
    with pytest.raises(ConfigError, match=f"--map {argument}: expected NAME=LABEL"):
        parse_class_map([argument])


def test_class_map_overrides_synonyms():
    labels = resolve_class_names(list_occurrences("With-Mask", "unmasked"), {"withmask": None})
    assert labels == {"With-Mask": None, "unmasked": Label.no_mask}


@pytest.mark.parametrize(
    ("other_name", "class_map", "expected"),
    [
        ("masked", {}, Label.no_mask),
        ("incorrect", {}, UNLABELED),
        ("n95", {"n95": Label.mask}, Label.no_mask),
        ("masked", {"face": UNLABELED}, UNLABELED),
    ],
)
def test_face_label_depends_on_other_classes(other_name, class_map, expected):
    assert resolve_class_names(list_occurrences("Face", other_name), class_map)["Face"] == expected


def test_error_has_every_occurrence_of_unknown_names():
    unknown = list_occurrences("cat") + list_occurrences("cat", path="b.xml")
    with pytest.raises(UnknownClassError, match="unknown class name 'cat'") as raised:
        resolve_class_names(list_occurrences("mask") + unknown, {})
    assert list(raised.value.occurrences) == unknown
