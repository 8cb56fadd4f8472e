"""Server settings, a ServerApp in this process, and rounds that are committed without clients."""

from dataclasses import replace

import numpy as np

from fedmask.config.loader import load_config
from fedmask.evaluation.intervals import Interval
from fedmask.flower.grids import create_context
from fedmask_server.config import ServerConfig
from fedmask_server.federation.aggregation import ClearAggregator
from fedmask_server.federation.app import create_server_app
from fedmask_server.federation.round_record import RoundRecord
from fedmask_server.federation.sampling import AllClientsSampler
from tests.helpers.config import TINY_CLASSIFIER

MARKUP_REASON = "<script>document.title='run'</script>"


def load_server_config(*overrides):
    """Load the settings of `fedmask server`, with a tiny model."""
    return load_config(ServerConfig, "server", [*TINY_CLASSIFIER, *overrides])


class TooManyWaitsError(Exception):
    pass


class RecordingMonitor:
    """Records the events, calls `on_wait` at the first wait, and ends the run at the second."""

    def __init__(self, on_wait=lambda: None):
        self.on_wait = on_wait
        self.started_rounds = []
        self.completed_records = []
        self.wait_causes = []
        self.delivery_details = []
        self.reports = {}
        self.stop_detail = None

    def report_round_started(self, round_number):
        self.started_rounds.append(round_number)

    def report_round_completed(self, state):
        self.completed_records.append(state.last_round)

    def report_delivery(self, detail):
        self.delivery_details.append(detail)

    def report_clients(self, reports):
        self.reports = reports

    def report_budgets_spent(self, detail):
        self.stop_detail = detail

    def wait_for_retry(self, reason, detect_change):
        self.wait_causes.append(reason.cause)
        if len(self.wait_causes) == 2:
            raise TooManyWaitsError
        self.on_wait()


def run_server_app(config, grid, store, monitor, **arguments):
    """Run the ServerApp, by default with clear sums of at least two clients. Return the state."""
    defaults = {"aggregator": ClearAggregator(min_clients=2), "sampler": AllClientsSampler()}
    app = create_server_app(config, store=store, monitor=monitor, **defaults | arguments)
    app(grid, create_context())
    return store.load()


def make_round_record(round_number, **changes):
    """Build the record of a published round whose accuracy is 0.8 + `round_number` / 100."""
    record = RoundRecord(
        round_number=round_number,
        participants=["a"],
        dropouts={"b": MARKUP_REASON},
        mean_weight=1,
        evaluated_count=40,
        accuracy=0.8 + round_number / 100,
        accuracy_interval=Interval(0.7, 0.95),
        published_accuracy=0.8,
        published_accuracy_interval=Interval(0.65, 0.9),
        is_published=True,
        before_sha256="",
        after_sha256="",
        uploaded_bytes=9,
        duration_seconds=1,
    )
    return replace(record, **changes)


def make_next_state(state, *, is_published=True):
    """Add 1 to every weight, and set the strategy state to the new round's number."""
    round_number = state.completed_rounds + 1
    candidate = {name: array + 1 for name, array in state.candidate.items()}
    state = replace(
        state,
        candidate=candidate,
        strategy_state={"w": np.full(1, round_number, np.float32)},
        last_round=make_round_record(round_number, is_published=is_published),
    )
    return replace(state, published=candidate, version=round_number) if is_published else state


def commit_four_rounds(store):
    """Commit four rounds, of which the third is not published, and return the five states."""
    states = [store.load()]
    for round_number in range(1, 5):
        states.append(make_next_state(states[-1], is_published=round_number != 3))
        assert store.commit(states[-1])
    return states
