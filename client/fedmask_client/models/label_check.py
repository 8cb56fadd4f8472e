"""Detecting labels that are systematically wrong, such as swapped classes. Nothing is uploaded."""

from fedmask.common.arrays import FloatArray, IntArray
from fedmask.common.logging import logger
from fedmask.evaluation.intervals import compute_wilson_interval
from fedmask.federation.evaluation import compute_face_weights
from fedmask_client.models.gate import MIN_CONFIDENT_PROBABILITY
from fedmask_client.models.prediction import CropPredictor
from fedmask_client.storage.crops import CameraSample, CropStore
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.label_conflicts import LabelConflict
from fedmask_client.storage.live_model import SHIPPED_MODEL

_MAX_GROUPS = 300  # the latest ones of each source
_MAX_CONTRADICTED_FRACTION = 0.5


def update_label_conflicts(
    directory: SiteDirectory, store: CropStore, predictor: CropPredictor | None = None
) -> list[LabelConflict]:
    """Check the labels of each camera and of `add-data`. Store the conflicts, and log new ones.

    The reference is the shipped classifier, which neither these labels nor a server has changed.
    """
    predictor = predictor or CropPredictor(directory.open_model_store())
    conflicts = []
    for camera in [None, *sorted(directory.cameras.get_known_names())]:
        faces = store.load_camera_faces(camera, CameraSample.LABELED, _MAX_GROUPS)
        probabilities = predictor.predict_probabilities(SHIPPED_MODEL, faces.crops)
        if conflict := find_label_conflict(camera, probabilities, faces.label, faces.group):
            conflicts.append(conflict)
    known_cameras = {conflict.camera for conflict in directory.label_conflicts.list_conflicts()}
    directory.label_conflicts.set_conflicts(conflicts)
    for conflict in conflicts:
        if conflict.camera not in known_cameras:
            logger.warning("%s", conflict.message)
    return conflicts


def find_label_conflict(
    camera: str | None, probabilities: FloatArray, labels: IntArray, groups: IntArray
) -> LabelConflict | None:
    """Return a conflict if the (n,) `labels` contradict significantly over half of the predictions.

    Review selects the tracks on which a model is uncertain, and often wrong. So only confident
    `probabilities` count, and a track's crops count only as one trial together.
    """
    is_confident = probabilities.max(1) >= MIN_CONFIDENT_PROBABILITY
    is_contradicted = (probabilities.argmax(1) != labels)[is_confident]
    weights = compute_face_weights(groups[is_confident])
    interval = compute_wilson_interval(float(weights @ is_contradicted), float(weights.sum()))
    if interval.low <= _MAX_CONTRADICTED_FRACTION:
        return None
    return LabelConflict(camera, int(is_contradicted.sum()), len(is_contradicted))
