"""The job of `fedmask demo`: choosing its data, running it, and writing its results."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from fedmask.common.arrays import FloatArray
from fedmask.common.filesystem import write_atomic
from fedmask.common.issues import IssueCollector
from fedmask.common.schema import to_json
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.face_crops import FaceCrops
from fedmask.storage.state_directory import check_directory_is_empty
from fedmask.vision.images import write_image
from fedmask_server.federation.round_record import RoundRecord, format_accuracy
from fedmask_simulation.demo.config import DemoConfig
from fedmask_simulation.demo.dataset import generate_demo_dataset, load_demo_dataset
from fedmask_simulation.demo.deployment import DeploymentResult, run_deployment
from fedmask_simulation.demo.figures import draw_comparison, plot_demo_accuracy
from fedmask_simulation.demo.measurement import (
    AccuracyHistory,
    DemoMeasurements,
    compute_logits,
    measure_accuracy,
)
from fedmask_simulation.reporting.plots import encode_png

_ROUNDS_FILENAME = "demo.json"
_MEASUREMENTS_FILENAME = "results.json"
_IMAGE_FILENAME = "annotated.jpg"
_PLOT_FILENAME = "accuracy.png"
_MODEL_FILENAME = "model.safetensors"
_SAMPLE_CAVEAT = (
    "The sample is one portrait with synthetic masks, so these figures are no benchmark."
)
_DATA_CAVEAT = "The infrared is imitated, and the starting model may have been trained on DATA."


@dataclass(frozen=True, kw_only=True)
class DemoResult:
    """The completed rounds, what they achieved, and the directory of the demo's files."""

    rounds: list[RoundRecord]
    measurements: DemoMeasurements
    output_directory: Path

    def format_summary(self) -> str:
        """Return the lines that the command prints."""
        measurements = self.measurements
        published_count = sum(record.is_published for record in self.rounds)
        lines = [
            f"Rounds: {len(self.rounds)} complete, {published_count} published.",
            f"Accuracy on {measurements.test_image_count} images that no site has:",
            *_format_history("Infrared", measurements.infrared),
            *_format_history("Daylight", measurements.daylight),
            _format_privacy(measurements),
            _SAMPLE_CAVEAT if measurements.is_sample else _DATA_CAVEAT,
            f"Annotated image:   {self.output_directory / _IMAGE_FILENAME}",
            f"Accuracy by round: {self.output_directory / _PLOT_FILENAME}",
            f"Measurements:      {self.output_directory / _MEASUREMENTS_FILENAME}",
            f"Model:             {self.output_directory / _MODEL_FILENAME}",
        ]
        return "\n".join(lines)


def run_demo(
    images: Sequence[AnnotatedImage],
    output_directory: Path,
    config: DemoConfig,
    issues: IssueCollector,
) -> DemoResult:
    """Adapt a classifier to infrared in a real federation, and test it on images that no site has.

    If `images` is empty, a sample is generated.
    """
    _claim_output_directory(output_directory)
    if images:
        dataset = load_demo_dataset(images, config.site_count, config.seed, issues)
    else:
        dataset = generate_demo_dataset(config.site_count, config.seed)
    with TemporaryDirectory(prefix="fedmask-demo-") as temp_name:
        deployment = run_deployment(
            dataset.site_faces, config, state_root=Path(temp_name), log_directory=output_directory
        )

    infrared_logits = _compute_logits_by_round(deployment, dataset.infrared_faces)
    daylight_logits = _compute_logits_by_round(deployment, dataset.daylight_faces)
    measurements = DemoMeasurements(
        is_sample=dataset.is_sample,
        test_image_count=dataset.infrared_faces.count_groups(),
        infrared=measure_accuracy(infrared_logits, dataset.infrared_faces),
        daylight=measure_accuracy(daylight_logits, dataset.daylight_faces),
        privacy_mode=config.privacy.mode,
        delta=deployment.delta,
        epsilon_by_site=deployment.epsilon_by_site,
    )
    comparison = draw_comparison(
        dataset.infrared_faces, measurements, before=infrared_logits[0], after=infrared_logits[-1]
    )
    deployment.models[max(deployment.models)].save(output_directory / _MODEL_FILENAME)
    write_image(output_directory / _IMAGE_FILENAME, comparison)
    write_atomic(output_directory / _PLOT_FILENAME, encode_png(plot_demo_accuracy(measurements)))
    _write_json(output_directory / _MEASUREMENTS_FILENAME, measurements)
    _write_json(output_directory / _ROUNDS_FILENAME, deployment.rounds)
    return DemoResult(
        rounds=deployment.rounds, measurements=measurements, output_directory=output_directory
    )


def _compute_logits_by_round(deployment: DeploymentResult, faces: FaceCrops) -> list[FloatArray]:
    """Return the logits of the starting model, and of the published model after each round."""
    logits_by_round: list[FloatArray] = []
    for round_number in range(len(deployment.rounds) + 1):
        model = deployment.models.get(round_number)
        logits_by_round.append(compute_logits(model, faces) if model else logits_by_round[-1])
    return logits_by_round


def _format_history(name: str, history: AccuracyHistory) -> list[str]:
    before = history.by_round[0]
    after = history.by_round[-1]
    low, high = history.change.interval
    change = (
        f"{100 * history.change.value:+.1f} points (95% CI {100 * low:+.1f} to {100 * high:+.1f})"
    )
    if low <= 0 <= high:
        change += ", not significant"
    indent = " " * len(name)
    return [
        f"  {name}  before  {format_accuracy(before.value, before.interval)}",
        f"  {indent}  after   {format_accuracy(after.value, after.interval)}",
        f"  {indent}  change  {change}",
    ]


def _format_privacy(measurements: DemoMeasurements) -> str:
    if measurements.delta is None:
        return f"{measurements.format_privacy()}, only secure aggregation."
    spent = (f"{name} {epsilon:.2f}" for name, epsilon in measurements.epsilon_by_site.items())
    return f"Epsilon spent per image, at delta {measurements.delta:g}: {', '.join(spent)}."


def _claim_output_directory(output_directory: Path) -> None:
    """Mark the directory as a demo's. It must be empty, or hold an earlier demo's results."""
    if not (output_directory / _ROUNDS_FILENAME).exists():
        check_directory_is_empty(output_directory)
    _write_json(output_directory / _ROUNDS_FILENAME, [])


def _write_json(path: Path, document: object) -> None:
    write_atomic(path, to_json(document, indent=2) + "\n")
