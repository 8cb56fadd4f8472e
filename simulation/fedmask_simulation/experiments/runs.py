"""Executing one run, from its settings to its model and metrics. An interrupted run resumes."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from fedmask.common.filesystem import read_text
from fedmask.common.issues import IssueCollector
from fedmask.common.logging import logger
from fedmask.common.schema import SchemaError, parse_as, to_dict
from fedmask.config.plugins import get_plugin_objects
from fedmask.flower.grids import SimulatedGrid
from fedmask.models.devices import resolve_device
from fedmask.models.serialization import ModelFile
from fedmask.training.checkpoint import ModelCheckpointer, prepare_result_path
from fedmask.training.families import create_family_handler
from fedmask.training.provenance import RunProvenance, describe_run
from fedmask_server.federation.state import ServerState
from fedmask_server.federation.strategy import ServerStrategy
from fedmask_simulation.config import SimulationConfig
from fedmask_simulation.experiments.checkpoints import RunCheckpoint
from fedmask_simulation.experiments.datasets import SimulationData
from fedmask_simulation.experiments.evaluation import RoundEvaluator
from fedmask_simulation.experiments.events import EventWriter
from fedmask_simulation.experiments.identity import compute_result_identity
from fedmask_simulation.experiments.pretraining import prepare_initial_model
from fedmask_simulation.experiments.records import FinalMetrics, RoundMetrics, RunRecord
from fedmask_simulation.federation.engines import Engine
from fedmask_simulation.federation.hooks import HookError
from fedmask_simulation.federation.partitioning import count_classes, partition_faces
from fedmask_simulation.federation.runner import run_federation

MODEL_FILENAME = "model.safetensors"
METRICS_FILENAME = "metrics.json"
CHECKPOINT_INTERVAL_SECONDS = 20.0

type MetricsCallback = Callable[[RoundMetrics], None]


@dataclass(frozen=True, kw_only=True)
class RunExecutor:
    """Executes runs, one after another, on the same data and engine."""

    data: SimulationData
    engine: Engine
    issues: IssueCollector
    checkpoint_interval_seconds: float = CHECKPOINT_INTERVAL_SECONDS

    def execute_run(
        self, config: SimulationConfig, run_directory: Path, on_round: MetricsCallback
    ) -> RunRecord:
        """Write the run's model and metrics, unless `run_directory` already has them.

        Raises:
            CheckpointMismatchError: The directory has another run's checkpoint.
            ResultExistsError: The directory has another run's model.
        """
        device = resolve_device(config.device)
        provenance = describe_run(self.data.images, config, device)
        identity = compute_result_identity(provenance, self.data.validation_faces)
        metrics_path = run_directory / METRICS_FILENAME
        if record := _read_finished_run(metrics_path, identity):
            return record
        checkpointer = ModelCheckpointer(
            run_directory, identity, interval_seconds=self.checkpoint_interval_seconds
        )
        start = _load_checkpoint(checkpointer)
        if start is None:
            prepare_result_path(run_directory / MODEL_FILENAME)

        splits = self.data.split(config)
        partitions = partition_faces(splits.clients, config)
        if start is None:
            initial_model = prepare_initial_model(config, splits, device)
            start = RunCheckpoint(ServerState.from_model(initial_model))
        evaluator = RoundEvaluator(
            config=config,
            partitions=partitions,
            handler=create_family_handler(start.state.model_config, device, issues=self.issues),
            dev_faces=splits.dev,
            validation_faces=self.data.validation_faces,
        )
        with closing(EventWriter(run_directory, start.history)) as events:
            state, history = self._run_rounds(start, evaluator, checkpointer, events, on_round)

        model = _create_final_model(state, history[-1], provenance, evaluator)
        model.save(run_directory / MODEL_FILENAME)
        history_json = [to_dict(metrics) for metrics in history]
        document = model.provenance | {"identity": identity, "history": history_json}
        checkpointer.finish_run(metrics_path, document)
        return parse_as(RunRecord, document, metrics_path)

    def _run_rounds(
        self,
        start: RunCheckpoint,
        evaluator: RoundEvaluator,
        checkpointer: ModelCheckpointer,
        events: EventWriter,
        on_round: MetricsCallback,
    ) -> tuple[ServerState, list[RoundMetrics]]:
        config = evaluator.config
        history = list(start.history)
        is_resumable = _is_resumable(config)

        def record_round(state: ServerState, grid: SimulatedGrid) -> None:
            history.append(evaluator.measure_round(state, grid.get_train_loss))
            events.write_round(history[-1])
            is_last_round = state.completed_rounds == config.rounds
            if is_last_round or (is_resumable and checkpointer.is_due):
                checkpoint = RunCheckpoint(state, grid.serialize_contexts(), history)
                checkpointer.save(checkpoint.to_model_file())
            on_round(history[-1])

        try:
            state = run_federation(
                start.state,
                evaluator.partitions,
                config,
                engine=self.engine,
                on_round=record_round,
                client_contexts=start.client_contexts,
            )
        except HookError as error:
            raise error.as_user_error() from None
        if not evaluator.is_due(state):  # The clients' budgets have ended the run.
            history[-1] = evaluator.add_reports(history[-1], state)
            events.write_round(history[-1])
        return state, history


def _is_resumable(config: SimulationConfig) -> bool:
    """Return whether a checkpoint has all of a run's state. Otherwise an interrupted run restarts.

    It lacks a plugin's or a hook's own state, the clients' ledgers and the gates' starting model.
    """
    is_builtin = ServerStrategy(config.strategy, config.aggregation_mode).is_builtin
    has_user_state = not is_builtin or config.has_hooks or bool(get_plugin_objects())
    return not (has_user_state or config.trains_adapter or config.gates)


def _read_finished_run(metrics_path: Path, identity: str) -> RunRecord | None:
    if not metrics_path.exists():
        return None
    with suppress(SchemaError):  # The file may be that of `fedmask train`.
        record = parse_as(RunRecord, read_text(metrics_path), metrics_path)
        if record.identity == identity:
            return record
    return None


def _load_checkpoint(checkpointer: ModelCheckpointer) -> RunCheckpoint | None:
    file = checkpointer.load()
    if file is None:
        return None
    checkpoint = RunCheckpoint.from_model_file(file, checkpointer.path)
    logger.info("Resuming after round %d", checkpoint.state.completed_rounds)
    return checkpoint


def _create_final_model(
    state: ServerState,
    last_round: RoundMetrics,
    provenance: RunProvenance,
    evaluator: RoundEvaluator,
) -> ModelFile:
    """Calibrate the last candidate on the dev split, and attach the run's inputs and results."""
    weights = state.candidate
    metadata = to_dict(provenance)
    if calibration := evaluator.handler.calibrate_state(weights, evaluator.dev_faces):
        weights = calibration.state
        metadata["temperature"] = calibration.temperature
    metadata["architecture"] = to_dict(state.model_config)
    metadata["clients"] = count_classes(evaluator.partitions)
    metadata |= to_dict(FinalMetrics.from_round(last_round))
    return ModelFile(state.model_config, weights, metadata)
