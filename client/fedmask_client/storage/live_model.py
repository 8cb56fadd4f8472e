"""The `camera_models` table: each camera's classifier. Nothing here needs the store key."""

import sqlite3
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from fedmask.common.errors import ConfigError
from fedmask.storage.database import Database, Repository

LIVE_MODEL_FILE = "live.onnx"
PLAIN_TUNED_MODEL_FILE = "tuned.safetensors"
"""The unencrypted tuned model of format version 1, which `ModelStore` imports and deletes."""

SITE_DEFAULT = ""
"""The key of the selection that applies to a camera without its own. It is no camera's name."""

_RETAINED_VERSION_COUNT = 3
_TUNED_MODEL_ERASED = "the tuned model was erased by `forget`"


@dataclass(frozen=True)
class LiveModel:
    """A classifier that a camera can use.

    Attributes:
        sha256: The digest of its architecture and weights; None for the shipped classifier.
        version: The published version that it is, or that it was tuned from.
        tuning_inputs: Identifies the data that it was tuned on; None unless it was tuned here.
    """

    sha256: str | None
    version: int | None = None
    tuning_inputs: str | None = None

    @property
    def is_tuned(self) -> bool:
        """Whether it was trained on the site's faces without noise, and so is confidential."""
        return self.tuning_inputs is not None

    @property
    def name(self) -> str:
        """The name that `status` shows."""
        base_name = "shipped" if self.version is None else f"version {self.version}"
        return f"{base_name}, tuned here" if self.is_tuned else base_name


SHIPPED_MODEL = LiveModel(None)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """One camera's classifier.

    Attributes:
        model: The classifier that the camera uses.
        anchor: The last classifier that the camera's labels proved better. Each candidate is
            compared with it too, so that small losses cannot accumulate.
        pin: The argument of `pin-model`; None if the choice is automatic.
        reason: Why the camera uses `model`.
        face_count: The number of held-out faces that `model` was evaluated on.
        group_count: The number of tracks or images that they come from.
        accuracy: The accuracy on those faces; None if there were none.
    """

    model: LiveModel
    anchor: LiveModel = SHIPPED_MODEL
    pin: str | None = None
    reason: str
    face_count: int = 0
    group_count: int = 0
    accuracy: float | None = None


class LiveModelRepository(Repository):
    """The rows through which model selection and `pin-model` inform the camera processes.

    Attributes:
        onnx_path: A copy of the main selection's model, if that is a published one.
        plain_tuned_path: Where a directory of format version 1 has its tuned model.
    """

    def __init__(self, database: Database, directory: Path) -> None:
        super().__init__(database)
        self.onnx_path = directory / LIVE_MODEL_FILE
        self.plain_tuned_path = directory / PLAIN_TUNED_MODEL_FILE

    def list_models(self) -> list[LiveModel]:
        """Return the stored classifiers, the most recently stored first."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                "SELECT sha256, version, tuning_inputs FROM models ORDER BY stored_time DESC"
            )
            return [LiveModel(*row) for row in rows]

    def get_tuned_model(self) -> LiveModel | None:
        """Return the latest tuned classifier, if there is one."""
        return next((model for model in self.list_models() if model.is_tuned), None)

    def get_selections(self) -> dict[str, Selection]:
        """Return the selection of `SITE_DEFAULT`, and then that of each camera by name."""
        with self._database.open_snapshot() as connection:
            models = {model.sha256: model for model in [SHIPPED_MODEL, *self.list_models()]}
            rows = connection.execute("SELECT * FROM camera_models").fetchall()
            names = [row["name"] for row in connection.execute("SELECT name FROM cameras")]
        stored = {row["camera"]: _parse_selection(row, models) for row in rows}
        default = stored[SITE_DEFAULT]
        # A new camera starts from the default's model, but has none of its evidence.
        inherited = Selection(model=default.model, pin=default.pin, reason=default.reason)
        return {name: stored.get(name, inherited) for name in [SITE_DEFAULT, *sorted(names)]}

    def check_camera_exists(self, camera: str | None) -> None:
        """Raise `ConfigError` unless the value of `--camera` is None or a camera's name."""
        _, *names = self.get_selections()
        if camera is not None and camera not in names:
            raise ConfigError(f"there is no camera '{camera}'", f"this site has {names}")

    def get_selection(self, camera: str) -> Selection:
        """Return the selection that applies to `camera`."""
        selections = self.get_selections()
        return selections.get(camera, selections[SITE_DEFAULT])

    def get_main_selection(self) -> Selection:
        """Return a selection of the model that most cameras use, or else the site's default.

        Among the selections of that model, it is the one with the most held-out faces.
        """
        default, *selections = self.get_selections().values()
        camera_counts = Counter(selection.model for selection in selections)
        return max(
            [*selections, default],
            key=lambda selection: (camera_counts[selection.model], selection.face_count),
        )

    def set_selections(self, selections: Mapping[str, Selection]) -> None:
        """Replace all selections, which must include `SITE_DEFAULT`, and delete unused models.

        The latest tuned model and the latest published versions are kept for `pin-model`.
        """
        rows = [
            (
                camera,
                selection.model.sha256,
                selection.anchor.sha256,
                selection.pin,
                selection.reason,
                selection.face_count,
                selection.group_count,
                selection.accuracy,
            )
            for camera, selection in selections.items()
        ]
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM camera_models")
            connection.executemany("INSERT INTO camera_models VALUES (?,?,?,?,?,?,?,?)", rows)
            models = self.list_models()
            published = [model for model in models if not model.is_tuned]
            retained = {self.get_tuned_model(), *published[:_RETAINED_VERSION_COUNT]}
            for selection in selections.values():
                retained |= {selection.model, selection.anchor}
            connection.executemany(
                "DELETE FROM models WHERE sha256 = ?",
                [[model.sha256] for model in models if model not in retained],
            )

    def delete_tuned_models(self) -> None:
        """Delete the tuned classifiers, which may have memorized erased faces.

        Their cameras revert to the shipped one, until `run` selects and tunes again. The caller
        must purge the deleted rows.
        """
        self.delete_plain_tuned_files()
        with self._database.open_transaction() as connection:
            connection.execute(
                "UPDATE camera_models SET reason = ?, faces = 0, groups = 0, accuracy = NULL "
                "WHERE model IN (SELECT sha256 FROM models WHERE tuning_inputs IS NOT NULL)",
                [_TUNED_MODEL_ERASED],
            )
            connection.execute("DELETE FROM models WHERE tuning_inputs IS NOT NULL")

    def delete_plain_tuned_files(self) -> None:
        """Delete the unencrypted files of a format version 1 directory's tuned model."""
        if self.get_main_selection().model.is_tuned:
            self.onnx_path.unlink(missing_ok=True)
        self.plain_tuned_path.unlink(missing_ok=True)


def _parse_selection(row: sqlite3.Row, models: Mapping[str | None, LiveModel]) -> Selection:
    return Selection(
        model=models[row["model"]],
        anchor=models[row["anchor"]],
        pin=row["pin"],
        reason=row["reason"],
        face_count=row["faces"],
        group_count=row["groups"],
        accuracy=row["accuracy"],
    )
