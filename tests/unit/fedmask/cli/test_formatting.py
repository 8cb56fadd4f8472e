import pytest

from fedmask.cli.formatting import MAX_TABLE_ROWS, format_report

SITES = {"sites": [{"name": "lobby", "faces": 120}, {"name": "入口", "faces": None}]}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0, "0"),
        (0.5, "0.5000"),
        (True, "yes"),
        (False, "no"),
        (None, "-"),
        ([], "-"),
        ({}, "-"),
        ([3, 5], "3, 5"),
        ({"mask": 2, "rate": 1.0}, "mask 2, rate 1.0000"),
    ],
)
def test_value_formats(value, expected):
    assert format_report({"key": value}) == f"key: {expected}"


def test_record_list_is_a_table():
    assert format_report(SITES).splitlines() == [
        "sites",
        "  name   faces",
        "  lobby    120",
        "  入口       -",
    ]


def test_nested_records_and_confusion_matrix_are_tables():
    section = {
        "faces": 13,
        "confusion": [[10, 1, 0], [0, 2, 0], [0, 0, 0]],
        "by_size": {"small": {"faces": 3}, "large": {"faces": 10}},
    }
    assert format_report({"classifier": section}).splitlines() == [
        "classifier",
        "  faces: 13",
        "  confusion (actual x predicted)",
        "               no_mask  mask  incorrect",
        "    no_mask         10     1          0",
        "    mask             0     2          0",
        "    incorrect        0     0          0",
        "  by_size",
        "           faces",
        "    small      3",
        "    large     10",
    ]


def test_table_wider_than_terminal_becomes_lines():
    assert format_report(SITES, max_table_width=14) == format_report(SITES)
    assert format_report(SITES, max_table_width=13).splitlines() == [
        "sites",
        "  name lobby, faces 120",
        "  name 入口, faces -",
    ]


def test_records_with_different_keys_become_lines():
    assert format_report({"events": [{"a": 1}, {"b": 2}]}) == "events\n  a 1\n  b 2"


def test_long_list_becomes_lines():
    text = format_report({"events": [{"a": 1}] * (MAX_TABLE_ROWS + 1)})
    assert text.splitlines() == ["events"] + ["  a 1"] * (MAX_TABLE_ROWS + 1)


@pytest.mark.parametrize("max_table_width", [None, 20])
@pytest.mark.parametrize(
    "text",
    ["[bold]x[/bold] [/] :smile:", "http://127.0.0.1/?token=" + "a" * 300, "a b " * 99 + "c"],
)
def test_text_is_printed_verbatim(text, max_table_width):
    report = {"page": text, "rows": [{text: text}]}
    assert format_report(report, max_table_width=max_table_width).count(text) == 3
