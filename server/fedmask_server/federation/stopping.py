"""When a federation has trained enough."""

from fedmask_server.config import RoundConfig
from fedmask_server.federation.state import ServerState


def has_reached_target(state: ServerState, config: RoundConfig) -> bool:
    """Return whether the published model's accuracy has a lower bound of `target_accuracy`."""
    record = state.last_round
    if config.target_accuracy is None or record is None:
        return False
    if record.evaluated_count < config.get_min_evaluated_count():
        return False
    # After a rollback, the last round may not have evaluated the model that is published now.
    intervals_by_version = {record.published_version: record.published_accuracy_interval}
    if record.is_published:
        intervals_by_version[record.round_number] = record.accuracy_interval
    interval = intervals_by_version.get(state.version)
    return interval is not None and interval.low >= config.target_accuracy


def is_run_complete(state: ServerState, config: RoundConfig) -> bool:
    """Return whether a run with `config.rounds` has reached that number or its target."""
    if config.rounds is None:
        return False
    return state.completed_rounds >= config.rounds or has_reached_target(state, config)
