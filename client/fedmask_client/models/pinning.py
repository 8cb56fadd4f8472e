"""`fedmask client pin-model`: overriding the automatic choice of a camera's classifier."""

import re
from dataclasses import replace
from enum import StrEnum, auto

from fedmask.common.errors import ConfigError
from fedmask_client.models.importing import import_published_model
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.live_model import SHIPPED_MODEL, LiveModel, Selection
from fedmask_client.storage.model_store import ModelStore
from fedmask_client.storage.published_model import load_published_model

_VERSION_PATTERN = r"(?:v|version)?[ -]?([0-9]{1,18})"
_UNPINNED_REASON = "no longer pinned; not evaluated yet"


class PinKeyword(StrEnum):
    """The arguments other than a version number. `PUBLISHED` and `TUNED` follow the latest."""

    AUTO = auto()
    SHIPPED = auto()
    PUBLISHED = auto()
    TUNED = auto()


def pin_model(directory: SiteDirectory, model: str, camera: str | None = None) -> str:
    """Pin `camera` to `model`, and return a confirmation. A running camera changes within seconds.

    Args:
        directory: The site.
        model: A `PinKeyword` or a version number.
        camera: A camera's name. None means all cameras, including those that are added later.

    Raises:
        ConfigError: `model` is invalid, or the site has no such model or camera.
    """
    pin = _parse_pin(model)
    directory.live_model.check_camera_exists(camera)
    store = directory.open_model_store()
    pinned_model = None if pin == PinKeyword.AUTO else _find_model(directory, store, pin)
    with directory.database.open_transaction():
        selections = store.get_selections()
        for name in list(selections) if camera is None else [camera]:
            selections[name] = _apply_pin(selections[name], pin, pinned_model)
        store.set_selections(selections)
    store.update_onnx_file()
    subject = "Every camera" if camera is None else camera
    if pinned_model is None:
        return f"{subject} chooses its model automatically."
    return f"{subject} is pinned to: {pinned_model.name}. `pin-model DIR auto` reverts that."


def follow_pin(
    selection: Selection, *, published: LiveModel | None, tuned: LiveModel | None
) -> Selection:
    """Return a pinned `selection` with the latest model that its pin refers to."""
    latest_models: dict[str | None, LiveModel | None] = {
        PinKeyword.PUBLISHED: published,
        PinKeyword.TUNED: tuned,
    }
    if model := latest_models.get(selection.pin):
        return replace(selection, model=model, reason=_describe_pin(selection.pin))
    return selection


def _parse_pin(text: str) -> str:
    normalized = text.strip().lower()
    if normalized in PinKeyword:
        return normalized
    if match := re.fullmatch(_VERSION_PATTERN, normalized):
        return str(int(match[1]))
    raise ConfigError(
        f"MODEL {text!r} is not known", "use shipped, published, tuned, a version number or auto"
    )


def _find_model(directory: SiteDirectory, store: ModelStore, pin: str) -> LiveModel:
    if pin == PinKeyword.SHIPPED:
        return SHIPPED_MODEL
    if pin == PinKeyword.TUNED:
        if tuned := store.get_tuned_model():
            return tuned
        raise ConfigError(
            "this site has no tuned model", "`fedmask client run` tunes one on about 40 labels"
        )
    latest = load_published_model(directory)
    if latest is None:
        raise ConfigError("this site has received no published model", "join a federation first")
    latest_version = latest.provenance["version"]
    if pin in (PinKeyword.PUBLISHED, str(latest_version)):
        return import_published_model(store, latest)
    stored = {
        model.version or 0: model for model in reversed(store.list_models()) if not model.is_tuned
    }
    if model := stored.get(int(pin)):
        return model
    raise ConfigError(
        f"this site does not have version {pin}",
        f"choose one of {sorted({latest_version, *stored})}",
    )


def _apply_pin(selection: Selection, pin: str, model: LiveModel | None) -> Selection:
    if model is not None:
        evaluated = selection if model == selection.model else Selection(model=model, reason="")
        return replace(evaluated, anchor=selection.anchor, pin=pin, reason=_describe_pin(pin))
    if selection.pin is None:
        return selection
    # The pinned model has not passed the gate, so the automatic choice resumes from the anchor.
    return Selection(model=selection.anchor, anchor=selection.anchor, reason=_UNPINNED_REASON)


def _describe_pin(pin: str | None) -> str:
    return f"pinned by `pin-model {pin}`"
