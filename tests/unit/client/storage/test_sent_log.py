def list_rows(site_directory):
    entries = site_directory.sent_log.list_entries(99)
    return [(entry["kind"], entry["count"], entry["bytes"]) for entry in entries]


def test_repeated_replies_to_offers_share_a_row_until_another_message(site_directory):
    for kind in ["refused", "accepted"] * 3 + ["words", "words", "refused"]:
        site_directory.sent_log.add_entry(kind, 10)
    assert list_rows(site_directory) == [
        ("refused", 3, 30),
        ("accepted", 3, 30),
        ("words", 1, 10),
        ("words", 1, 10),
        ("refused", 1, 10),
    ]


def test_each_hour_has_its_own_row(site_directory):
    site_directory.sent_log.add_entry("refused", 10)
    with site_directory.database.open_transaction() as connection:
        connection.execute("UPDATE events SET time = datetime(time, '-1 hour')")
    site_directory.sent_log.add_entry("refused", 10)
    assert list_rows(site_directory) == [("refused", 1, 10)] * 2
