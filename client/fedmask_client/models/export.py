"""`fedmask client export-model`: writing a camera's classifier to an unencrypted file."""

from pathlib import Path

from fedmask.common.errors import ConfigError
from fedmask.common.filesystem import write_atomic
from fedmask_client.storage.directory import SiteDirectory


def export_live_model(directory: SiteDirectory, output_path: Path, camera: str | None) -> str:
    """Write the model of `camera`, or else that of most cameras, and return a confirmation.

    Raises:
        ConfigError: There is no such camera, or `output_path` is unsuitable for the model.
    """
    store = directory.open_model_store()
    store.check_camera_exists(camera)
    model = (store.get_main_selection() if camera is None else store.get_selection(camera)).model
    suffix = output_path.suffix.lower()
    if suffix != ".onnx" and not (suffix == ".safetensors" and model.is_tuned):
        raise ConfigError(
            f"--out {output_path}: unsupported file type for the model '{model.name}'",
            "end the name with .onnx, or for a tuned model with .safetensors",
        )
    if output_path.resolve().is_relative_to(directory.path.resolve()):
        raise ConfigError(
            f"--out {output_path}: inside the site directory", "choose a path outside it"
        )
    content = store.read_model(model, "onnx" if suffix == ".onnx" else "weights")
    write_atomic(output_path, content, private=True)
    message = f"Wrote {output_path}: {model.name}."
    if model.is_tuned:
        message += (
            " It is unencrypted, can reveal this site's faces, and is not erased by `forget`."
        )
    return message
