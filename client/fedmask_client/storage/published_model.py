"""`model.safetensors`: the latest version that the server has sent."""

from contextlib import suppress

from fedmask.common.errors import ModelError
from fedmask.models.serialization import ModelFile, compute_state_digest
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.quarantine import DAMAGED_MODEL_FILE, DamageKind


def load_published_model(directory: SiteDirectory) -> ModelFile | None:
    """Load the published model. Return None if there is none, or quarantine it if it is damaged."""
    path = directory.model_path
    try:
        inode = path.stat().st_ino
    except FileNotFoundError:
        return None
    with suppress(ModelError, FileNotFoundError):
        model_file = ModelFile.load(path)
        if _is_intact(model_file):
            return model_file
    with suppress(FileNotFoundError):
        if path.stat().st_ino == inode:  # Otherwise, a new version has just replaced it.
            quarantine_published_model(directory)
    return None


def quarantine_published_model(directory: SiteDirectory) -> None:
    """Rename the published model's file. The server sends its model again at each connection."""
    directory.quarantine.record_damage(DamageKind.MODEL, directory.model_path.name)
    directory.model_path.replace(directory.path / DAMAGED_MODEL_FILE)


def _is_intact(model_file: ModelFile) -> bool:
    if not isinstance(model_file.provenance.get("version"), int):
        return False
    expected_digest = model_file.provenance.get("weights_sha256")  # Release 0.1.0 stored none.
    return not expected_digest or compute_state_digest(model_file.state) == expected_digest
