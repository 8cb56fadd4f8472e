"""Recognizing the names that tools give to a dataset's splits, and to its standard directories."""

import re
from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache

IMAGE_DIRECTORY_NAMES = frozenset({"images", "image", "img", "imgs", "jpegimages"})
LABEL_DIRECTORY_NAMES = frozenset({"labels", "annotations", "imagesets"})


class Split(IntEnum):
    """An image's role. Of two conflicting roles, the greater takes precedence."""

    TRAINING = 1
    HELD_OUT = 2  # validation or test


_SPLITS_BY_TOKEN = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), Split.TRAINING),
    **dict.fromkeys(
        ("val", "valid", "validation", "valset", "minival", "eval", "evaluation", "holdout"),
        Split.HELD_OUT,
    ),
    **dict.fromkeys(("test", "testing", "testset"), Split.HELD_OUT),
}
# As in obj_valid_data, autosplit_val, WIDER_val, test-dev2017 and val_images.
_GENERIC_TOKENS = {
    *("obj", "data", "dataset", "autosplit", "split", "set", "list", "wider", "dev"),
    *IMAGE_DIRECTORY_NAMES,
    *LABEL_DIRECTORY_NAMES,
}


@lru_cache(maxsize=1024)
def parse_split_name(name: str) -> Split | None:
    """Return the split if `name` means nothing else: `val2017` does, and `covid_test` does not."""
    tokens = set(_list_tokens(name)) - _GENERIC_TOKENS
    return _get_split(tokens) if tokens <= _SPLITS_BY_TOKEN.keys() else None


@lru_cache(maxsize=1024)
def find_split_in_name(name: str) -> Split | None:
    """Return the split that any word of `name` means, as in `instances_val2017`."""
    return _get_split(_list_tokens(name))


def remove_split_from_name(name: str) -> tuple[str, ...]:
    """Return the other words of `name`, which are equal for `masks_train` and `masks_val`."""
    return tuple(token for token in _list_tokens(name) if token not in _SPLITS_BY_TOKEN)


def is_layout_name(name: str) -> bool:
    """Return whether a directory `name` denotes a part of a dataset, and so never a class."""
    is_standard = name.lower() in IMAGE_DIRECTORY_NAMES or name.lower() in LABEL_DIRECTORY_NAMES
    return is_standard or parse_split_name(name) is not None


def _list_tokens(name: str) -> list[str]:
    """Split at non-letters and camel case, except in JPEGImages and ImageSets."""
    if name.lower() in _GENERIC_TOKENS:
        return [name.lower()]
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _get_split(tokens: Iterable[str]) -> Split | None:
    """Return the split of `tokens`. `train_val` is a training split, like `trainval`."""
    return min(
        (_SPLITS_BY_TOKEN[token] for token in tokens if token in _SPLITS_BY_TOKEN), default=None
    )
