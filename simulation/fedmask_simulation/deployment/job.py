"""The job of `experiment=deployment`: executing the missing runs, and writing the report."""

import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np

from fedmask.common.errors import ConfigError, StorageError
from fedmask.common.issues import IssueCollector
from fedmask.common.logging import logger
from fedmask.common.schema import to_dict
from fedmask.data.annotations import AnnotatedImage
from fedmask.training.acceleration import retain_freed_memory
from fedmask_simulation.deployment.arms import ArmRunner
from fedmask_simulation.deployment.config import EXPERIMENT_NAME, Arm, DeploymentPlan
from fedmask_simulation.deployment.face_pools import compute_images_digest
from fedmask_simulation.deployment.report import DeploymentSummary, write_report
from fedmask_simulation.deployment.results import (
    RESULTS_DIRECTORY_NAME,
    ResultStore,
    RunKey,
    RunResult,
    ScenarioInputs,
    Variant,
    View,
)
from fedmask_simulation.deployment.scenarios import Scenario, ScenarioLoader
from fedmask_simulation.deployment.sites import SiteData
from fedmask_simulation.deployment.tracks import TrackImitator
from fedmask_simulation.experiments.datasets import warn_of_overlap
from fedmask_simulation.reporting.report import PAGE_FILENAME


def run_deployment_job(
    plan: DeploymentPlan,
    images: Sequence[AnnotatedImage],
    validation_images: Sequence[AnnotatedImage],
    output_directory: Path,
    issues: IssueCollector,
) -> DeploymentSummary:
    """Execute the runs that `output_directory` lacks, and report on all that it then has.

    `validation_images` are only scored, and never affect a model or a gate.
    """
    store = ResultStore(output_directory)
    has_results = (output_directory / RESULTS_DIRECTORY_NAME).exists()
    if (output_directory / PAGE_FILENAME).exists() and not has_results:
        raise StorageError(f"{output_directory} holds another report", "choose another --out")
    if not plan.config.report_only:
        if not validation_images:
            raise ConfigError(
                f"experiment={EXPERIMENT_NAME} needs faces to score", "add --val DATA"
            )
        warn_of_overlap(images, validation_images, issues)
        retain_freed_memory()
        loader = ScenarioLoader(
            plan=plan,
            images=images,
            validation_images=validation_images,
            output_directory=output_directory,
            issues=issues,
        )
        for kind in loader.list_kinds():
            scenario = loader.load_scenario(kind)
            store.register_inputs(scenario.name, _describe_inputs(loader, scenario))
            _run_scenario(plan, scenario, store)
    return write_report(store, output_directory)


def _run_scenario(plan: DeploymentPlan, scenario: Scenario, store: ResultStore) -> None:
    """Finish one seed after another, so that an interrupted command has comparable arms."""
    config = plan.config
    imitator = TrackImitator(scenario.condition, scenario.start, plan.camera)
    for seed in config.seeds:
        data = SiteData.sample(scenario, seed)
        runner = ArmRunner(plan=plan, scenario=scenario, data=data, imitator=imitator, seed=seed)
        for site_count, label_count, variant in product(
            config.site_counts, config.label_counts, _list_variants(plan)
        ):
            key = RunKey(
                scenario=scenario.name,
                site_count=site_count,
                label_count=label_count,
                seed=seed,
                arm=variant.arm,
                epsilon=variant.epsilon,
            )
            if not store.has_result(key):
                store.add_result(_execute_run(key, runner))


def _execute_run(key: RunKey, runner: ArmRunner) -> RunResult:
    start_time = time.monotonic()
    site_size = runner.data.limit_site_size(key.site_count, key.label_count)
    version_count, scores = runner.measure_arm(key.variant, key.site_count, site_size)
    logger.info(
        "%s, %d sites of %d, seed %d, %s: %.1f%%",
        key.scenario,
        key.site_count,
        site_size,
        key.seed,
        key.variant.name,
        100 * np.mean([item.accuracy for item in scores[View.MODEL]]),
    )
    return RunResult(
        **vars(key),
        site_size=site_size,
        version_count=version_count,
        duration_seconds=time.monotonic() - start_time,
        scores=scores,
    )


def _list_variants(plan: DeploymentPlan) -> list[Variant]:
    epsilons: dict[Arm, Sequence[float | None]] = {
        Arm.PRIVATE: plan.config.epsilons,
        Arm.NO_LABELS: [plan.site.privacy.budget],
    }
    arms = [Arm.START, *plan.config.arms]
    return [Variant(arm, epsilon) for arm in arms for epsilon in epsilons.get(arm, [None])]


def _describe_inputs(loader: ScenarioLoader, scenario: Scenario) -> ScenarioInputs:
    plan = loader.plan
    validation = scenario.load_validation(plan.config.seeds[0])
    return ScenarioInputs(
        data_sha256=compute_images_digest(loader.images),
        val_sha256=compute_images_digest(loader.validation_images),
        start_sha256=scenario.start.digest,
        val_faces=len(validation.cached.faces.label[validation.is_selected]),
        sample_sites=plan.config.sample_site_count,
        site=to_dict(plan.site) | {"device": None},
        server=to_dict(plan.server),
    )
