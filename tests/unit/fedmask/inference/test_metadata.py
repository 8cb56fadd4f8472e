import json

import pytest

from fedmask.inference.metadata import NetworkMetadata, NewerFormatError
from fedmask.models.family import ModelFamily

METADATA = NetworkMetadata(ModelFamily.DETECTOR, 512, 0.4, "matrix", 1024, 8)
STORED = {
    "role": "detector",
    "size": 512,
    "suppression_iou": 0.4,
    "suppression": "matrix",
    "max_side": 1024,
    "alignment": 8,
    "format_version": 1,
}


def test_stored_keys():
    assert METADATA.to_json() == json.dumps(STORED)


def test_parsing_restores_the_family_enum():
    parsed = NetworkMetadata.from_json(json.dumps(STORED))
    assert parsed == METADATA
    assert parsed.family is ModelFamily.DETECTOR


def test_newer_format_is_reported_before_unknown_keys():
    with pytest.raises(NewerFormatError):
        NetworkMetadata.from_json(json.dumps(STORED | {"format_version": 3, "new_key": 1}))
