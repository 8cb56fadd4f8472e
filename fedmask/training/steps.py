"""One optimizer step of a network, run eagerly or by replaying a CUDA graph."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fedmask.common.errors import get_first_line
from fedmask.common.logging import logger
from fedmask.training.config import OptimizerName, Recipe
from fedmask.training.losses.base import Losses
from fedmask.training.optim.base import LearningRate
from fedmask.training.optim.optimizers import OptimizerSet

# The eager steps before a capture allocate the optimizer state and the libraries' workspaces.
_WARM_UP_STEPS = 2

MAX_GRAD_NORM = 10.0
_MAX_GRAPHS = 64  # one for each batch size of small simulated clients

type LearningRates = Mapping[OptimizerName, LearningRate]


class StepLosses(NamedTuple):
    """The names of a step's losses, and their detached values on the device."""

    names: tuple[str, ...]
    values: Tensor


class _Graph(NamedTuple):
    """A captured step, with the tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    learning_rates: dict[OptimizerName, Tensor]
    losses: StepLosses


class StepRunner:
    """Holds a network's optimizers and CUDA graphs. Successive `Trainer`s can share it."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self.network = network
        self.optimizers = OptimizerSet(network, recipe)
        self._optimizer_settings = _get_optimizer_settings(recipe)
        self._parameters = list(network.parameters())
        self._graphs: dict[Hashable, _Graph] = {}
        self._step_counts: Counter[Hashable] = Counter()
        self._has_capture_failed = False
        self._stream: torch.cuda.Stream | None = None

    @property
    def graph_count(self) -> int:
        """The number of captured graphs."""
        return len(self._graphs)

    def is_compatible(self, network: nn.Module, recipe: Recipe) -> bool:
        """Return whether this runner can train `network` with `recipe`."""
        settings = _get_optimizer_settings(recipe)
        return network is self.network and settings == self._optimizer_settings

    def apply_gradients(self, learning_rates: LearningRates) -> None:
        """Clip the parameters' gradients, update the parameters, and clear the gradients."""
        nn.utils.clip_grad_norm_(self._parameters, MAX_GRAD_NORM, foreach=True)
        self.optimizers.step(learning_rates)

    def minimize_losses(self, losses: Losses, learning_rates: LearningRates) -> StepLosses:
        """Take an eager step on the sum of `losses`."""
        values = torch.stack(list(losses.values()))
        values.sum().backward()  # type: ignore[no-untyped-call]
        self.apply_gradients(learning_rates)
        return StepLosses(tuple(losses), values.detach())

    def run_captured_step(
        self,
        compute_losses: Callable[[Sequence[Tensor]], Losses],
        inputs: Sequence[Tensor],
        learning_rates: LearningRates,
        graph_key: Hashable,
    ) -> StepLosses:
        """Take a step on `compute_losses(inputs)` on a GPU, as one graph after a warm-up.

        `graph_key` and the shapes of `inputs` must determine all that `compute_losses` does.
        If a capture fails, the steps that have no graph are eager.
        """
        key = (graph_key, tuple(learning_rates), *(tensor.shape for tensor in inputs))
        if key in self._graphs:
            return _replay_graph(self._graphs[key], inputs, learning_rates)
        if self._has_capture_failed or len(self._graphs) >= _MAX_GRAPHS:
            return self.minimize_losses(compute_losses(inputs), learning_rates)
        self._step_counts[key] += 1
        if self._step_counts[key] <= _WARM_UP_STEPS:
            with self._use_capture_stream(inputs[0].device):
                return self.minimize_losses(compute_losses(inputs), learning_rates)
        try:
            self._graphs[key] = self._capture_graph(compute_losses, inputs, learning_rates)
        except RuntimeError as error:  # A capture executes nothing, so the weights are unchanged.
            logger.warning("Training without CUDA graphs: %s", get_first_line(error))
            self._has_capture_failed = True
            self.network.zero_grad()
        return self.run_captured_step(compute_losses, inputs, learning_rates, graph_key)

    def _capture_graph(
        self,
        compute_losses: Callable[[Sequence[Tensor]], Losses],
        inputs: Sequence[Tensor],
        learning_rates: LearningRates,
    ) -> _Graph:
        device = inputs[0].device
        static_inputs = [tensor.clone() for tensor in inputs]
        static_rates = {name: torch.zeros((), device=device) for name in learning_rates}
        # The graphs share their memory: they run one at a time, and each result is copied at once.
        pool = next((captured.graph.pool() for captured in self._graphs.values()), None)
        graph = torch.cuda.CUDAGraph()
        with self._use_capture_stream(device):
            torch.cuda.current_stream().synchronize()
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                losses = self.minimize_losses(compute_losses(static_inputs), static_rates)
            finally:
                graph.capture_end()
        return _Graph(graph, static_inputs, static_rates, losses)

    @contextmanager
    def _use_capture_stream(self, device: torch.device) -> Iterator[None]:
        """Queue the block's work on a side stream, in order. CUDA cannot capture the default."""
        if self._stream is None:
            self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        main_stream = torch.cuda.current_stream(device)
        self._stream.wait_stream(main_stream)
        try:
            with torch.cuda.device(device), torch.cuda.stream(self._stream):
                yield
        finally:
            main_stream.wait_stream(self._stream)


def _get_optimizer_settings(recipe: Recipe) -> tuple[object, ...]:
    return recipe.optimizer, recipe.weight_decay, recipe.schedule


def _replay_graph(
    captured: _Graph, inputs: Sequence[Tensor], learning_rates: LearningRates
) -> StepLosses:
    for static_input, tensor in zip(captured.inputs, inputs, strict=True):
        static_input.copy_(tensor)
    for name, static_rate in captured.learning_rates.items():
        static_rate.fill_(learning_rates[name])
    with torch.cuda.device(inputs[0].device):
        captured.graph.replay()
    return captured.losses._replace(values=captured.losses.values.clone())
