"""The commands for the cameras' models."""

from typing import Annotated

import typer

from fedmask_client.cli.options import CameraOption, OutputFileOption, SitePathArgument, open_site


def pin_camera_model(
    site_path: SitePathArgument,
    model: Annotated[
        str, typer.Argument(help="shipped, published, tuned, a version number, or auto to unpin.")
    ],
    camera: CameraOption = None,
) -> None:
    """Override the automatic choice of the cameras' model."""
    from fedmask_client.models.pinning import pin_model

    print(pin_model(open_site(site_path), model, camera))


def export_camera_model(
    site_path: SitePathArgument,
    output_path: OutputFileOption,
    camera: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default, the model of most cameras.")
    ] = None,
) -> None:
    """Write a camera's model to an unencrypted file. Its name ends with .onnx or .safetensors."""
    from fedmask_client.models.export import export_live_model

    print(export_live_model(open_site(site_path), output_path, camera))
