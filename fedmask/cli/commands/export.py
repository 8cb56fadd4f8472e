"""`fedmask export`."""

from pathlib import Path
from typing import Annotated

import typer

from fedmask import weights
from fedmask.cli.datasets import load_training_images
from fedmask.cli.options import ClassMapOption, ConfigDirOption, use_config_dir
from fedmask.cli.output import report_issues
from fedmask.common.errors import ConfigError

_SHIPPED_MODELS = {path.stem: path for path in (weights.LOCATOR, weights.CLASSIFIER)}


def export_model(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(help="A model file, or a shipped one: drfl, srnet20.")],
    output_path: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="The ONNX file to write.")
    ],
    calibration_roots: Annotated[
        list[str] | None,
        typer.Option(
            "--calibrate", metavar="DATA", help="Quantize to int8, calibrated on these images."
        ),
    ] = None,
    class_map_arguments: ClassMapOption = None,
    config_directory: ConfigDirOption = None,
) -> None:
    """Export a model to ONNX."""
    from fedmask.common.filesystem import write_atomic
    from fedmask.export.onnx import export_onnx

    use_config_dir(context, config_directory)
    if output_path.suffix.lower() != ".onnx":
        raise ConfigError(f"--out {output_path}: the file name must end in .onnx")
    model_path = model if model.is_file() else _SHIPPED_MODELS.get(str(model), model)
    with report_issues() as issues:
        images = load_training_images(calibration_roots or [], class_map_arguments, issues)
        write_atomic(output_path, export_onnx(model_path, images, issues))
        print(f"Wrote {output_path}")
