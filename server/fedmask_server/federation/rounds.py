"""One round: from the server's state to its next state."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from fedmask.common.arrays import StateDict
from fedmask.common.errors import ConfigError
from fedmask.common.hashing import compute_sha256
from fedmask.federation.evaluation import EvaluationTable
from fedmask.federation.messages import EvaluateConfig
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.models.family import ModelFamily
from fedmask.models.serialization import serialize_state
from fedmask_server.config import RoundConfig
from fedmask_server.federation.adapter_training import AdapterTrainer
from fedmask_server.federation.aggregation import Aggregator, AttemptFailedError
from fedmask_server.federation.attempts import AttemptRunner
from fedmask_server.federation.client_manager import ClientManager, DropoutReason
from fedmask_server.federation.full_model_training import FullModelTrainer, LossGetter
from fedmask_server.federation.plausibility import format_rejection, is_evaluation_plausible
from fedmask_server.federation.reference_gate import ReferenceGate
from fedmask_server.federation.reference_sets import ReferenceLoader, create_reference_sets
from fedmask_server.federation.round_record import RoundRecord
from fedmask_server.federation.site_evaluation import (
    count_evaluated_groups,
    estimate_accuracies,
    find_site_regression,
)
from fedmask_server.federation.state import ServerState
from fedmask_server.federation.strategy import ServerStrategy
from fedmask_server.federation.training import RoundTrainer, TrainingResult


@dataclass
class _RoundProgress:
    """What a round has done so far. `duration_seconds` excludes the waits between its tries."""

    attempts: AttemptRunner
    trainer: RoundTrainer
    duration_seconds: float = 0


class _Verdict(NamedTuple):
    """The result of the gates. `candidate` may be nearer to the published model than trained."""

    candidate: StateDict
    rejection: str | None
    reference_accuracy: float | None = None
    published_reference_accuracy: float | None = None
    table: EvaluationTable = EvaluationTable()


class RoundRunner:
    """Computes rounds. In `dp_adapter` mode, a round that failed resumes at the next call.

    Args:
        config: The federation's settings.
        aggregator: Sums the clients' updates, and their evaluation tables.
        create_attempt_id: Returns an unused ID for each offer.
        starting_weights: The federation's version 0.
        load_reference_sets: Called before each round, if `config.gates` is set.
        on_quorum: Called with the round number when enough clients have accepted an offer.
        evaluate: Whether the clients have held-out faces on which to evaluate the models.
        get_train_loss: Gives the strategy each client's loss, in a simulation.
    """

    def __init__(
        self,
        config: RoundConfig,
        aggregator: Aggregator,
        create_attempt_id: Callable[[], str],
        *,
        starting_weights: StateDict,
        load_reference_sets: ReferenceLoader = create_reference_sets,
        on_quorum: Callable[[int], None] = lambda _: None,
        evaluate: bool = True,
        get_train_loss: LossGetter = lambda _: None,
    ) -> None:
        if config.gates and config.model.family is not ModelFamily.CLASSIFIER:
            raise ConfigError(
                f"gates=true needs a classifier, but model is a {config.model.family}",
                "set gates=false",
            )
        self._config = config
        self._aggregator = aggregator
        self._create_attempt_id = create_attempt_id
        self._starting_weights = starting_weights
        self._load_reference_sets = load_reference_sets
        self._on_quorum = on_quorum
        self._get_train_loss = get_train_loss
        self._is_adapter_mode = config.privacy.mode is PrivacyMode.DP_ADAPTER
        self._strategy = ServerStrategy(config.strategy, aggregator.mode, config.seed)
        self._should_evaluate = evaluate and self._strategy.allows_evaluation
        self._reference_gate = ReferenceGate(
            starting_weights, config.publication_margin, limit_drift=not self._is_adapter_mode
        )
        self._progress: _RoundProgress | None = None

    def run_round(self, state: ServerState, clients: ClientManager) -> ServerState:
        """Train a candidate, apply the gates, and decide on publication.

        Raises:
            AttemptFailedError: Too few clients completed an attempt, or the result is invalid.
        """
        # An unreadable reference set must fail before the clients are charged.
        reference_sets = list(self._load_reference_sets()) if self._config.gates else []
        progress = self._resume_or_start_round(state)
        start_time = time.monotonic()
        try:
            result = progress.trainer.train(clients)
            verdict = _Verdict(result.weights, result.rejection)
            if reference_sets and not verdict.rejection:
                checked = self._reference_gate.check_candidate(
                    state, result.weights, reference_sets
                )
                verdict = _Verdict(
                    checked.weights, checked.rejection, checked.accuracy, checked.published_accuracy
                )
            if self._should_evaluate and not verdict.rejection:
                verdict = self._evaluate_at_sites(progress.attempts, clients, verdict)
        finally:
            progress.duration_seconds += time.monotonic() - start_time
        self._progress = None
        return self._build_next_state(progress, result, verdict)

    def _resume_or_start_round(self, state: ServerState) -> _RoundProgress:
        # After a rollback, the store returns another `state`.
        if self._is_adapter_mode and self._progress and self._progress.attempts.state is state:
            return self._progress
        attempts = AttemptRunner(
            state=state,
            privacy_mode=self._config.privacy.mode,
            aggregator=self._aggregator,
            create_attempt_id=self._create_attempt_id,
            on_quorum=self._on_quorum,
        )
        trainer: RoundTrainer
        if self._is_adapter_mode:
            trainer = AdapterTrainer(self._config, attempts, self._starting_weights)
        else:
            trainer = FullModelTrainer(
                self._config, attempts, self._starting_weights, self._strategy, self._get_train_loss
            )
        self._progress = _RoundProgress(attempts, trainer)
        return self._progress

    def _evaluate_at_sites(
        self, attempts: AttemptRunner, clients: ClientManager, verdict: _Verdict
    ) -> _Verdict:
        """Add the clients' evaluation to `verdict`. It can only turn a pass into a rejection."""
        config = self._config
        models = {"candidate": verdict.candidate, "published": attempts.state.published}
        payload = serialize_state(
            {
                f"{prefix}/{name}": array
                for prefix, weights in models.items()
                for name, array in weights.items()
            }
        )
        try:
            result = attempts.run_attempt(
                clients, EvaluateConfig(), payload, EvaluationTable().encode()
            )
        except AttemptFailedError:
            reasons = {dropout.reason for dropout in clients.dropouts.values()}
            if self._is_adapter_mode and DropoutReason.NO_REPLY in reasons:
                raise  # The round resumes here when the clients are back.
            return verdict
        table = EvaluationTable.decode(result.total)
        if config.gates and not is_evaluation_plausible(table, len(result.participants)):
            return verdict._replace(rejection=format_rejection("evaluations"))
        rejection = find_site_regression(
            table, config.publication_margin, allow_for_uncertainty=config.gates
        )
        return verdict._replace(rejection=rejection, table=table)

    def _build_next_state(
        self, progress: _RoundProgress, result: TrainingResult, verdict: _Verdict
    ) -> ServerState:
        state = progress.attempts.state
        candidate = verdict.candidate
        strategy_state = result.strategy_state
        if verdict.rejection and self._config.gates:
            candidate = state.published
            strategy_state = {}
        evaluated_count = count_evaluated_groups(verdict.table)
        rejection = verdict.rejection or self._check_evaluated_count(evaluated_count)
        candidate_estimate, published_estimate = estimate_accuracies(verdict.table)
        record = RoundRecord(
            round_number=state.completed_rounds + 1,
            privacy_mode=self._config.privacy.mode,
            step_count=result.step_count,
            participants=result.participants,
            dropouts=progress.attempts.dropouts,
            mean_weight=result.mean_weight,
            evaluated_count=evaluated_count,
            accuracy=candidate_estimate.accuracy,
            accuracy_interval=candidate_estimate.interval,
            published_accuracy=published_estimate.accuracy,
            published_accuracy_interval=published_estimate.interval,
            reference_accuracy=verdict.reference_accuracy,
            published_reference_accuracy=verdict.published_reference_accuracy,
            published_version=state.version,
            is_published=rejection is None,
            rejection=rejection,
            before_sha256=compute_sha256(serialize_state(state.candidate)),
            after_sha256=compute_sha256(serialize_state(candidate)),
            uploaded_bytes=progress.attempts.uploaded_bytes,
            duration_seconds=progress.duration_seconds,
        )
        state = replace(
            state, candidate=candidate, strategy_state=strategy_state, last_round=record
        )
        if record.is_published:
            state = replace(state, published=candidate, version=record.round_number)
        return state

    def _check_evaluated_count(self, evaluated_count: int) -> str | None:
        """Return why a candidate that passed the gates is kept for the next round, unpublished."""
        min_count = self._config.get_min_evaluated_count()
        if evaluated_count >= min_count:
            return None
        return f"the sites evaluated {evaluated_count} tracks or images, and min_scored={min_count}"
