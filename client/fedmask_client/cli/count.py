"""`fedmask count`."""

from pathlib import Path
from typing import Annotated

import typer

from fedmask.cli.options import JsonOption, create_app, parse_arguments
from fedmask.cli.output import print_report, report_issues
from fedmask.common.errors import ConfigError, DataError

_MAX_THREAD_COUNT = 4

app = create_app("count")


@app.command("count")
def count_people(
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="VIDEO [KEY=VALUE]...", help="A video file, then camera settings."),
    ],
    as_json: JsonOption = False,
    exhaustive: Annotated[
        bool,
        typer.Option(
            "--exhaustive",
            help="Search all of every frame at full resolution, and classify every face.",
        ),
    ] = False,
) -> None:
    """Count the people in a video, as a camera would. It stores nothing.

    Settings: rotate, include, exclude, line, direction, fps, side, min_score, min_face,
    min_confidence, device.
    """
    import cv2

    from fedmask.common.resources import get_cpu_count
    from fedmask_client.camera_config import load_camera_config
    from fedmask_client.cameras.file_counting import count_video
    from fedmask_client.cameras.pipeline import create_camera_detector

    paths, overrides = parse_arguments(arguments, required="VIDEO")
    path = _parse_video_path(paths)
    config = load_camera_config(overrides)
    cv2.setNumThreads(1)  # Its operations here are too small to gain from a thread pool.
    thread_count = min(max(get_cpu_count() - 1, 1), _MAX_THREAD_COUNT)  # One core decodes.
    detector = create_camera_detector(config, threads=thread_count)
    with report_issues() as issues:
        counts = count_video(path, config, detector, issues, exhaustive=exhaustive)
        if counts.frames:
            print_report(counts, as_json=as_json)


def _parse_video_path(arguments: list[str]) -> Path:
    from fedmask.vision.images import is_image_path

    if any("://" in argument for argument in arguments):  # A URL may contain a password.
        raise ConfigError("`count` reads a file, not a URL", "use `fedmask client add-camera`")
    if len(arguments) > 1:
        raise ConfigError(f"{arguments[1]}: a second video", "pass one, then key=value settings")
    path = Path(arguments[0])
    if not path.is_file():
        cause = "not a regular file" if path.exists() else "no such file"
        raise DataError(f"{path}: {cause}", "pass a video file")
    if is_image_path(path):
        raise DataError(f"{path}: an image, not a video", "use `fedmask detect`")
    return path
