"""`fedmask search space=kernels`: the DRFL paper's search for kernel sizes, resumably."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedmask.common.errors import ConfigError
from fedmask.common.issues import IssueCollector
from fedmask.common.schema import to_dict
from fedmask.data.annotations import AnnotatedImage
from fedmask.models.config import KERNEL_SIZES, SrnetConfig
from fedmask.models.devices import resolve_device
from fedmask.models.state import get_state
from fedmask.search.config import SEARCH_FILENAME, SearchJobConfig
from fedmask.training.checkpoint import prepare_result_path
from fedmask.training.families import ClassifierHandler
from fedmask.training.jobs import (
    CHECKPOINT_INTERVAL_SECONDS,
    EPOCH_LOG_FILENAME,
    TrainingResult,
    create_checkpointer,
    fit_task,
)
from fedmask.training.provenance import describe_run
from fedmask.training.tasks.search import SearchTask, build_search_network


@dataclass(frozen=True)
class KernelSearchResult(TrainingResult):
    """The content of `search.json`.

    Attributes:
        branches: The candidate kernel sizes.
        weights: For each convolution, the weight of each candidate.
        kernels: For each convolution, the candidate with the highest weight.
    """

    branches: list[int]
    weights: list[list[float]]
    kernels: list[int]


def run_kernel_search(
    images: Sequence[AnnotatedImage],
    output_directory: Path,
    config: SearchJobConfig,
    issues: IssueCollector,
) -> KernelSearchResult:
    """Search for an SRNet's kernel sizes, and write `search.json` and `epochs.jsonl`."""
    if not isinstance(config.model, SrnetConfig) or config.start:
        raise ConfigError("the search starts from scratch, with model=srnet20 or resnet50")
    device = resolve_device(config.device)
    prepare_result_path(output_directory / SEARCH_FILENAME)
    network = build_search_network(config.model, seed=config.seed)
    handler = ClassifierHandler(
        config.model, device, teacher_path=config.teacher, compile=config.compile, issues=issues
    )
    classification_task, holdout = handler.create_job_task(network, images, config)
    task = SearchTask(classification_task, config.latency_weight)
    provenance = describe_run(images, config, device)
    checkpointer = create_checkpointer(output_directory, provenance, CHECKPOINT_INTERVAL_SECONDS)
    summary = fit_task(task, config, checkpointer, output_directory / EPOCH_LOG_FILENAME)

    result = KernelSearchResult(
        **vars(provenance),
        **vars(summary),
        holdout=handler.evaluate_state(get_state(network), holdout) if len(holdout) else None,
        branches=list(KERNEL_SIZES),
        weights=task.compute_branch_weights().tolist(),
        kernels=task.select_kernel_sizes(),
    )
    checkpointer.finish_run(output_directory / SEARCH_FILENAME, to_dict(result))
    return result
