"""Validated, immutable dataclasses for settings, files and messages, and their JSON form.

A field whose stored or documented key is not its Python name declares the key as an alias:
`learning_rate: Annotated[float, Field(alias="lr")]`. Serialization always writes the alias.
"""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, cast, dataclass_transform

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from fedmask.common.errors import FedmaskError

Port = Annotated[int, Field(ge=1, le=65535)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]

OMIT_IF_NONE = Field(exclude_if=lambda value: value is None)
"""Field annotation: leave the key out of the JSON form if the value is None."""

_MAX_REPORTED_ERRORS = 3
_SCHEMA_CONFIG = ConfigDict(
    extra="forbid",
    allow_inf_nan=False,
    defer_build=True,
    validate_by_name=True,
    ser_json_bytes="base64",
    val_json_bytes="base64",
)

_get_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class SchemaError(FedmaskError):
    """A value does not match its schema."""


@dataclass_transform(frozen_default=True, kw_only_default=True)
def schema[T](cls: type[T]) -> type[T]:
    """Make `cls` a frozen, keyword-only dataclass that rejects unknown keys, NaN and infinity."""
    return cast("type[T]", dataclass(cls, frozen=True, kw_only=True, config=_SCHEMA_CONFIG))


def parse_as[T](cls: type[T], raw: object, source: object) -> T:
    """Build the dataclass `cls` from JSON text or plain values, whose keys are the aliases.

    Raises:
        SchemaError: Its message starts with `source`, and names the invalid keys.
    """
    adapter = _get_adapter(cls)
    try:
        if isinstance(raw, str | bytes):
            return cast("T", adapter.validate_json(raw, by_name=False))
        return cast("T", adapter.validate_python(raw, by_name=False))
    except ValidationError as error:
        causes = []
        for detail in error.errors()[:_MAX_REPORTED_ERRORS]:
            key = ".".join(map(str, detail["loc"]))
            causes.append(f"{key}: {detail['msg']}" if key else detail["msg"])
        raise SchemaError(f"{source}: {'; '.join(causes)}") from None


def to_json(value: object, indent: int | None = None) -> str:
    """Serialize a `@schema` or standard dataclass as JSON text."""
    return _get_adapter(type(value)).dump_json(value, indent=indent, by_alias=True).decode()


def to_dict(value: object) -> dict[str, Any]:
    """Convert a `@schema` or standard dataclass to its JSON object."""
    adapter = _get_adapter(type(value))
    return cast("dict[str, Any]", adapter.dump_python(value, mode="json", by_alias=True))
