"""A run's metrics as TensorBoard events."""

import time
from collections.abc import Iterable
from pathlib import Path

from tensorboardX.proto import event_pb2, summary_pb2
from tensorboardX.record_writer import RecordWriter

from fedmask_simulation.experiments.records import RoundMetrics

EVENTS_DIRECTORY_NAME = "tensorboard"
_EVENTS_FILENAME = "events.out.tfevents.fedmask"
_FILE_VERSION = "brain.Event:2"


class EventWriter:
    """Writes a scalar for each metric, with the round as its step.

    The file is replaced by `history`, so the rounds after a checkpoint do not appear twice.
    """

    def __init__(self, run_directory: Path, history: Iterable[RoundMetrics]) -> None:
        directory = run_directory.absolute() / EVENTS_DIRECTORY_NAME
        directory.mkdir(exist_ok=True)
        self._records = RecordWriter(str(directory / _EVENTS_FILENAME))
        self._write_event(file_version=_FILE_VERSION)
        for metrics in history:
            self._write_event(step=metrics.round_number, summary=_create_summary(metrics))

    def write_round(self, metrics: RoundMetrics) -> None:
        """Append a round, so that a running TensorBoard shows it."""
        self._write_event(step=metrics.round_number, summary=_create_summary(metrics))
        self._records.flush()

    def close(self) -> None:
        """Close the file."""
        self._records.close()

    def _write_event(self, **fields: object) -> None:
        self._records.write(event_pb2.Event(wall_time=time.time(), **fields).SerializeToString())


def _create_summary(metrics: RoundMetrics) -> object:
    scalars: dict[str, float | None] = {
        "round/sites": metrics.participant_count,
        "round/seconds": metrics.duration_seconds,
        "round/local_loss": metrics.local_loss,
    }
    for evaluation_set, values in metrics.get_all_scalars().items():
        scalars |= {f"{evaluation_set}/{name}": value for name, value in values.items()}
    summary = summary_pb2.Summary()
    for tag, value in scalars.items():
        if value is not None:
            summary.value.add(tag=tag, simple_value=value)
    return summary
