import pytest

from fedmask.common.errors import ConfigError
from fedmask_server.enrollment.names import find_confusable_name, parse_site_name

VALID_NAMES = [
    "north-gate",
    "Gate 4",
    "मुख्य द्वार",
    "प्रवेश",
    "நுழைவாயில்",
    "ประตูน้ำ",
    "ශ්\u200dරී ලංකා",
    "སྒོ་ཆེན",
    "المدخل الرئيسي",
    "درب\u200c\u0647\u0627",
    "שער ג\u05f3",
    "під\u2019їзд",
    "東京・入口",
    "정문",
    "መግቢያ",
    "St. Mary's",
    "a" * 64,
]


def test_distinct_names_in_any_script_are_accepted():
    for index, name in enumerate(VALID_NAMES):
        assert parse_site_name(name) == name
        assert find_confusable_name(name, VALID_NAMES[:index]) is None


def test_decomposed_name_is_composed():
    assert parse_site_name("cafe\u0301") == "caf\u00e9"


@pytest.mark.parametrize("text", ["a b ", " a b", "a  b", "a\u00a0b", "a\tb", "a b\n"])
def test_superfluous_whitespace_is_rejected_with_the_correction(text):
    with pytest.raises(ConfigError, match="write 'a b'"):
        parse_site_name(text)


@pytest.mark.parametrize(
    "text",
    [
        *["", " ", "-a", "a" * 65, "a/b", "a,b", "<b>", "a\x1b", "😷", "a²", "\udcff"],
        *["\u0301a", "a\u200bb", "a\u200db", "a\u202eb", "\u3164", "a\ufe0f", "a\u034f"],
    ],
)
def test_symbols_and_invisible_characters_are_rejected(text):
    with pytest.raises(ConfigError, match="is invalid"):
        parse_site_name(text)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("lobby", "lobby "),
        ("lobby", "LOBBY"),
        ("lobby", "l\u043ebby"),
        ("lobby", "Iobby"),
        ("lobby", "1obby"),
        ("lobby", "\uff4cobby"),
        ("ilc", "ILC"),
        ("modem", "modern"),
        ("site-0", "site-O"),
        ("COP", "\u0421\u041e\u0420"),
        ("Straße", "STRASSE"),
        ("\u0906म", "\u0905\u093eम"),
        ("入\u53e3", "入\u30ed"),
        ("عل\u064a", "عل\u06cc"),
        ("درب\u200c\u0647\u0627", "دربها"),
    ],
)
def test_confusable_names_are_found_in_either_order(first, second):
    assert find_confusable_name(first, ["other", second]) == second
    assert find_confusable_name(second, ["other", first]) == first


def test_names_that_differ_visibly_are_not_confusable():
    names = ["कल", "काल", "कुल", "cafe", "café", "か", "が", "hall-i", "hall-l", "a b", "ab"]
    names += [f"site-{number}" for number in range(21)]
    for index, name in enumerate(names):
        assert find_confusable_name(name, names[:index]) is None
