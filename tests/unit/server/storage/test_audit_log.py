from fedmask_server.storage.audit_log import AuditEventKind, attribute_events_to


def test_pages_cover_the_log_once_and_search_ignores_case(server_directory):
    audit_log = server_directory.audit_log
    names = ["a", "École", "c", "100%", "e"]
    for name in names:
        audit_log.add_event(AuditEventKind.INVITE, name)
    latest = audit_log.list_events(3)
    earlier = audit_log.list_events(3, before_id=latest[0].id)
    assert [event.detail for event in earlier + latest] == names
    assert [event.detail for event in audit_log.list_events(9, search="INVITE éc")] == ["École"]
    assert [event.detail for event in audit_log.list_events(9, search="%")] == ["100%"]


def test_source_applies_only_inside_the_block(server_directory):
    audit_log = server_directory.audit_log
    with attribute_events_to("page"):
        audit_log.add_event(AuditEventKind.REVOKE, "a")
    audit_log.add_event(AuditEventKind.REVOKE, "b")
    assert [event.source for event in audit_log.list_events(9)] == ["page", None]
