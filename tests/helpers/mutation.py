"""Hypothesis strategies that corrupt a valid text."""

from hypothesis import strategies as st

_WHITESPACE = ["", " ", "\n", "\0", "\ufeff", "é"]
_NUMBERS = ["-", "0", "-1", "1e999", "1e300", "nan", "9" * 400]
_SYNTAX = ["null", "true", "[]", "{}", '""', "[", "<", "&", "*a", "#", "=", ",", ":", "${x}", "'"]


@st.composite
def mutate_text(draw, text):
    """Replace one to three short spans of `text` with tokens that parsers often mishandle."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        stop = start + draw(st.integers(0, 6))
        text = text[:start] + draw(st.sampled_from(_WHITESPACE + _NUMBERS + _SYNTAX)) + text[stop:]
    return text
