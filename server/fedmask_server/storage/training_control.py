"""Pausing and resuming training. Both work whether or not the server is running."""

from fedmask_server.storage.audit_log import AuditEventKind
from fedmask_server.storage.directory import ServerDirectory


def pause_training(directory: ServerDirectory) -> bool:
    """Start no round until `resume_training`. Return False if training was already paused."""
    with directory.database.open_transaction():
        has_changed = directory.activity.set_paused(is_paused=True)
        if has_changed:
            directory.audit_log.add_event(AuditEventKind.PAUSE, "training is paused")
    return has_changed


def resume_training(directory: ServerDirectory) -> bool:
    """Undo `pause_training`, and confirm a restored roster. Return whether either was needed."""
    with directory.database.open_transaction():
        has_changed = directory.activity.set_paused(is_paused=False)
        if has_changed:
            directory.audit_log.add_event(AuditEventKind.RESUME, "training is resumed")
        is_confirmed = directory.history.confirm_roster()
    return has_changed or is_confirmed
