"""Exporting published and tuned classifiers to ONNX, and adding them to the site's model store."""

from fedmask import weights
from fedmask.common.hashing import compute_sha256
from fedmask.common.schema import to_json
from fedmask.models.serialization import ModelFile, serialize_state
from fedmask_client.storage.live_model import SHIPPED_MODEL, LiveModel
from fedmask_client.storage.model_store import ModelStore


def import_published_model(store: ModelStore, model_file: ModelFile) -> LiveModel:
    """Add a published version to `store`, unless it is there or equals the shipped classifier."""
    digest = compute_model_digest(model_file)
    if digest == compute_model_digest(ModelFile.load(weights.CLASSIFIER)):
        return SHIPPED_MODEL
    model = LiveModel(digest, model_file.provenance["version"])
    if model not in store.list_models():
        store.add_model(model, export_classifier(model_file))
    return model


def export_classifier(model_file: ModelFile) -> bytes:
    """Return the ONNX export of `model_file`, without writing it to disk."""
    from fedmask.export.onnx import export_model_file  # noqa: PLC0415 - slow to import

    return export_model_file(model_file)


def compute_model_digest(model_file: ModelFile) -> str:
    """Return a digest of the architecture and the weights."""
    return compute_sha256(to_json(model_file.config).encode() + serialize_state(model_file.state))
