from typing import Annotated

import pytest
from pydantic import Field

from fedmask.common.schema import OMIT_IF_NONE, SchemaError, parse_as, schema, to_dict, to_json


@schema
class Example:
    learning_rate: Annotated[float, Field(alias="lr", gt=0)]
    note: Annotated[str | None, OMIT_IF_NONE] = None


def test_alias_is_the_serialized_key():
    example = Example(learning_rate=0.5)
    assert to_dict(example) == {"lr": 0.5}
    assert parse_as(Example, to_json(example), "file") == example


@pytest.mark.parametrize(
    ("raw", "key"),
    [
        ({"lr": 0}, "lr"),
        ({"lr": float("inf")}, "lr"),
        ({"lr": 1, "x": 1}, "x"),
        ({"learning_rate": 1}, "lr"),
    ],
)
def test_error_names_source_and_key(raw, key):
    with pytest.raises(SchemaError, match=f"^file: {key}: "):
        parse_as(Example, raw, "file")
