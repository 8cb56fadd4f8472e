"""The syntax of a site's name, which a camera's name shares."""

from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

# Punctuation inside words: apostrophes, the Catalan and katakana middle dots, the Hebrew geresh
# and gershayim, and the Tibetan tsheg.
_WORD_PUNCTUATION = "'\u2019\u00b7\u30fb\u05f3\u05f4\u0f0b"

SiteName = Annotated[str, Field(pattern=rf"^\w[\w .{_WORD_PUNCTUATION}-]{{0,63}}$")]
"""In pydantic's regex engine, unlike in `re`, a word character may be a vowel sign or a joiner."""


def has_name_syntax(text: str) -> bool:
    """Return whether `text` is a valid `SiteName`."""
    try:
        TypeAdapter(SiteName).validate_python(text)
    except ValidationError:
        return False
    return True
