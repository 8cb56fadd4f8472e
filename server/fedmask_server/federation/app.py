"""The ServerApp of deployed and simulated federations."""

from collections.abc import Callable, Collection

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedmask.common.arrays import StateDict
from fedmask.flower.transport import GridTransport
from fedmask_server.config import RoundConfig
from fedmask_server.federation.aggregation import Aggregator
from fedmask_server.federation.client_pool import ClientPool
from fedmask_server.federation.full_model_training import LossGetter
from fedmask_server.federation.history_guard import HistoryGuard
from fedmask_server.federation.monitor import RunMonitor, WaitReason
from fedmask_server.federation.pace import PaceConfig, Pacer
from fedmask_server.federation.reference_sets import ReferenceLoader, create_reference_sets
from fedmask_server.federation.round_loop import RoundLoop
from fedmask_server.federation.rounds import RoundRunner
from fedmask_server.federation.sampling import ClientSampler
from fedmask_server.federation.state_store import StateStore


def create_server_app(
    config: RoundConfig,
    *,
    aggregator: Aggregator,
    store: StateStore,
    sampler: ClientSampler,
    monitor: RunMonitor,
    starting_weights: StateDict | None = None,
    load_reference_sets: ReferenceLoader = create_reference_sets,
    list_enrolled_names: Callable[[], Collection[str]] = tuple,
    pacer: Pacer | None = None,
    history_guard: HistoryGuard | None = None,
    get_pause_reason: Callable[[], WaitReason | None] = lambda: None,
    evaluate: bool = True,
    get_train_loss: LossGetter = lambda _: None,
) -> ServerApp:
    """Create an app that runs until `config.rounds`, the target accuracy or the end of the budgets.

    If `config.rounds` is None, the app never returns, and pauses in the last two cases.

    Args:
        config: The federation's settings.
        aggregator: Sums the clients' results.
        store: Loads and commits the state.
        sampler: Selects the clients of each round.
        monitor: Receives progress events, and waits between retries.
        starting_weights: Version 0. By default, the weights that `store` now has as published.
        load_reference_sets: Returns the sets for `config.gates`; by default the generated one.
        list_enrolled_names: Returns the clients that may have budget left while they are offline.
        pacer: Limits the wait for slow clients. By default, every reply is awaited.
        history_guard: Holds back rounds and models after a restore. By default, nothing does.
        get_pause_reason: Returns why the operator allows no new round now, or None.
        evaluate: Whether the clients have held-out faces on which to evaluate the models.
        get_train_loss: Gives the strategy each client's loss, in a simulation. No site sends one.
    """
    app = ServerApp()
    runner = RoundRunner(
        config,
        aggregator,
        store.create_attempt_id,
        starting_weights=starting_weights or store.load().published,
        load_reference_sets=load_reference_sets,
        on_quorum=monitor.report_round_started,
        evaluate=evaluate,
        get_train_loss=get_train_loss,
    )
    guard = history_guard or HistoryGuard()

    @app.main()
    def run_rounds(grid: Grid, _: Context) -> None:
        pool = ClientPool(
            GridTransport(grid),
            pacer or Pacer(PaceConfig()),
            select_verified=guard.select_verified,
            on_reports=monitor.report_clients,
        )
        RoundLoop(
            config=config,
            runner=runner,
            min_clients=aggregator.min_clients,
            pool=pool,
            store=store,
            sampler=sampler,
            monitor=monitor,
            history_guard=guard,
            get_pause_reason=get_pause_reason,
            list_enrolled_names=list_enrolled_names,
        ).run_rounds()

    return app
