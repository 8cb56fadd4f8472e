from datetime import datetime

from fedmask_server.federation.monitor import WaitCause
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.training_control import pause_training, resume_training
from fedmask_server.training_gate import TrainingGate
from tests.helpers.server import load_server_config


def test_pause_is_stored_and_each_change_is_audited_once(server_directory):
    gate = TrainingGate(ServerDirectory(server_directory.path), load_server_config())
    assert not resume_training(server_directory)
    assert gate.get_pause_reason() is None
    assert [pause_training(server_directory) for _ in range(2)] == [True, False]
    assert gate.get_pause_reason().cause is WaitCause.PAUSED
    assert resume_training(server_directory)
    assert gate.get_pause_reason() is None
    events = server_directory.audit_log.list_events(9)
    assert [event.kind for event in events] == ["pause", "resume"]


def test_schedule_names_its_next_start_and_a_pause_overrides_it(server_directory):
    config = load_server_config("schedule=mon-fri 22:00-06:00; sat,sun", "timezone=Asia/Kolkata")
    times = [datetime.fromisoformat("2027-01-04 16:29:59Z")]
    gate = TrainingGate(server_directory, config, lambda: times[-1])
    assert gate.get_pause_reason() == (
        WaitCause.OUTSIDE_SCHEDULE,
        "outside the schedule, until Mon 2027-01-04 22:00 IST",
    )
    times.append(datetime.fromisoformat("2027-01-04 16:30Z"))
    assert gate.get_pause_reason() is None
    pause_training(server_directory)
    assert gate.get_pause_reason().cause is WaitCause.PAUSED
