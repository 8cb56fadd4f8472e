"""The result of one run, and the files that hold the results of an output directory."""

from collections.abc import Mapping
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from fedmask.common.errors import StorageError
from fedmask.common.filesystem import read_text, write_atomic
from fedmask.common.schema import parse_as, schema, to_json
from fedmask_simulation.deployment.config import Arm

RESULTS_DIRECTORY_NAME = "results"

_INPUTS_FILENAME = "inputs.json"
_ARM_TITLES = {
    Arm.START: "The start",
    Arm.ALONE: "A site alone",
    Arm.PRIVATE: "Private federation",
    Arm.FULL_MODEL: "Full-model federation",
    Arm.CENTRAL: "Central training",
    Arm.NO_LABELS: "Private, no labels",
    Arm.ALONE_NO_LABELS: "A site alone, no labels",
}


class View(StrEnum):
    """Whose model is scored, and on which faces of `--val`."""

    MODEL = auto()  # the arm's last model, before any camera's gate, on the scenario's faces
    UNDEGRADED = auto()  # the same model, on all faces without a condition
    LABELED_SITE = auto()  # the live model of a site that has labels, on the scenario's faces
    UNLABELED_SITE = auto()  # that of a site that has none
    DAYLIGHT_SITE = auto()  # that of a site with no labels and daylight, on such faces


class Variant(NamedTuple):
    """An arm, with its privacy budget if it has one."""

    arm: Arm
    epsilon: float | None = None

    @property
    def name(self) -> str:
        """The name in file names and in the log."""
        return self.arm if self.epsilon is None else f"{self.arm}-epsilon={self.epsilon:g}"

    @property
    def title(self) -> str:
        """The name in the report."""
        title = _ARM_TITLES[self.arm]
        return title if self.epsilon is None else f"{title}, ε = {self.epsilon:g}"


class Cell(NamedTuple):
    """The number of sites, and the number of labels that each should have."""

    site_count: int
    label_count: int


@schema
class Scores:
    """A model's metrics. `mask_rate_error` is the absolute error of the fraction of `mask`."""

    accuracy: float
    macro_f1: float
    mask_rate_error: float


@schema
class RunKey:
    """What identifies a run within an output directory."""

    scenario: str
    site_count: Annotated[int, Field(alias="clients")]
    label_count: Annotated[int, Field(alias="labels")]
    seed: int
    arm: Arm
    epsilon: float | None

    @property
    def cell(self) -> Cell:
        """The numbers of sites and labels."""
        return Cell(self.site_count, self.label_count)

    @property
    def variant(self) -> Variant:
        """The arm and its budget."""
        return Variant(self.arm, self.epsilon)


@schema
class RunResult(RunKey):
    """The measurements of a run.

    Attributes:
        site_size: The faces or tracks that each site really had.
        version_count: The number of models that the arm published or tuned.
        scores: For each view, the scores of each sampled site, or of the one model.
    """

    site_size: int
    version_count: Annotated[int, Field(alias="versions")]
    duration_seconds: Annotated[float, Field(alias="seconds")]
    scores: dict[View, Annotated[list[Scores], Field(min_length=1)]]


@schema
class ScenarioInputs:
    """All that a scenario's results depend on, besides their keys and the program."""

    data_sha256: str
    val_sha256: str
    start_sha256: str
    val_faces: int
    sample_sites: int
    site: dict[str, Any]
    server: dict[str, Any]


class ResultStore:
    """One file for each run, written atomically, so that several processes can add runs."""

    def __init__(self, output_directory: Path) -> None:
        self._directory = output_directory / RESULTS_DIRECTORY_NAME

    def register_inputs(self, scenario: str, inputs: ScenarioInputs) -> None:
        """Record a scenario's inputs, or raise `StorageError` if its results have other ones."""
        path = self._directory / scenario / _INPUTS_FILENAME
        if not path.exists():
            write_atomic(path, to_json(inputs, indent=2))
            return
        stored = _read_json(ScenarioInputs, path)
        changed = [key for key, value in vars(inputs).items() if value != getattr(stored, key)]
        if changed:
            raise StorageError(
                f"{path.parent} has results for other inputs ({', '.join(changed)})",
                "choose another --out, or remove that directory",
            )

    def read_inputs(self) -> Mapping[str, ScenarioInputs]:
        """Return each scenario's inputs by its name."""
        paths = sorted(self._directory.glob(f"*/{_INPUTS_FILENAME}"))
        return {path.parent.name: _read_json(ScenarioInputs, path) for path in paths}

    def has_result(self, key: RunKey) -> bool:
        """Return whether the run has finished."""
        return self._get_path(key).exists()

    def add_result(self, result: RunResult) -> None:
        """Store a finished run."""
        write_atomic(self._get_path(result), to_json(result, indent=2))

    def read_results(self) -> list[RunResult]:
        """Return all finished runs, also those of other commands."""
        paths = sorted(self._directory.glob("*/clients=*.json"))
        return [_read_json(RunResult, path) for path in paths]

    def _get_path(self, key: RunKey) -> Path:
        cell = f"clients={key.site_count}-labels={key.label_count}"
        return self._directory / key.scenario / f"{cell}-seed={key.seed}-{key.variant.name}.json"


def _read_json[T](cls: type[T], path: Path) -> T:
    return parse_as(cls, read_text(path), path)
