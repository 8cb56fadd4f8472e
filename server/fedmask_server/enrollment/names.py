"""Validating a new site's name, and finding the names that look like it."""

import unicodedata
from collections.abc import Iterable
from functools import cache

import precis_i18n
from confusable_homoglyphs.confusables import confusables_data

from fedmask.common.errors import ConfigError
from fedmask.federation.site_name import has_name_syntax

# The confusables table encloses right-to-left characters in these marks.
_LEFT_TO_RIGHT_MARK = "\u200e"
_FORMAT_CATEGORY = "Cf"  # It has the joiners, which are valid in a name but have no glyph.


def parse_site_name(text: str) -> str:
    """Return `text` in Unicode's normalization form C, if it is valid as a new site's name.

    Raises:
        ConfigError: It is too long, or has symbols, invisible characters or superfluous spaces.
    """
    name = unicodedata.normalize("NFC", text)
    trimmed_name = " ".join(name.split())
    if trimmed_name and trimmed_name != name:
        raise ConfigError(
            f"site name {text!r} has leading, trailing, repeated or non-ASCII whitespace",
            f"write {trimmed_name!r}",
        )
    try:
        # RFC 8266 excludes invisible characters, and joiners where the script does not use them.
        precis_i18n.get_profile("NicknameCasePreserved").enforce(name)
        is_valid = has_name_syntax(name) and (name[0].isalnum() or name[0] == "_")
    except UnicodeEncodeError:
        is_valid = False
    if not is_valid:
        raise ConfigError(
            f"site name {text!r} is invalid",
            "use up to 64 letters and digits of any script, spaces and . _ - ', "
            "starting with a letter or a digit",
        )
    return name


def find_confusable_name(name: str, other_names: Iterable[str]) -> str | None:
    """Return one of `other_names` that differs from `name` only in case, spacing or homoglyphs."""
    skeletons = _compute_skeletons(name)
    return next((other for other in other_names if skeletons & _compute_skeletons(other)), None)


def _compute_skeletons(name: str) -> set[str]:
    """Fold the case both before and after the homoglyphs, since I resembles both i and l."""
    visible = "".join(char for char in name if unicodedata.category(char) != _FORMAT_CATEGORY)
    text = " ".join(unicodedata.normalize("NFKC", visible).split())
    return {_map_homoglyphs(variant.casefold()) for variant in (text, _map_homoglyphs(text))}


def _map_homoglyphs(text: str) -> str:
    """Return the skeleton of `text`, as section 4 of Unicode's UTS 39 defines it."""
    mapped = unicodedata.normalize("NFD", text).translate(_load_prototypes())
    return unicodedata.normalize("NFD", mapped)


@cache
def _load_prototypes() -> dict[int, str]:
    """Map each code point with homoglyphs to the one string that represents all of them.

    The library lists each pair of the UTS 39 table in both directions. The prototype is the side
    that is in more pairs or, if there is only one pair, the longer side.
    """

    def get_rank(text: str) -> tuple[int, int, str]:
        return len(confusables_data[text]), len(text.strip(_LEFT_TO_RIGHT_MARK)), text

    prototypes = {}
    for text, homoglyphs in confusables_data.items():
        character = text.strip(_LEFT_TO_RIGHT_MARK)
        if len(character) == 1:
            prototype = max([text, *(entry["c"] for entry in homoglyphs)], key=get_rank)
            prototypes[ord(character)] = prototype.strip(_LEFT_TO_RIGHT_MARK)
    return prototypes
