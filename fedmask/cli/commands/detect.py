"""`fedmask detect`."""

from typing import Annotated

import typer

from fedmask.cli.detectors import create_configured_detector, load_settings
from fedmask.cli.options import JsonOption, ModelOption, OutputDirectoryOption, parse_arguments
from fedmask.cli.output import print_report, report_issues


def detect_faces(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE... [KEY=VALUE]...",
            help="Images, directories, videos or camera URLs, then settings.",
        ),
    ],
    output_directory: OutputDirectoryOption,
    model_paths: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Detect and classify faces in images and video.

    Settings: rotate, side, min_score, threads, device.
    """
    from fedmask.inference.detector import DEFAULT_MIN_SCORE
    from fedmask.inference.pipeline import DETECTIONS_FILE_NAME, run_detection
    from fedmask.inference.sources import resolve_sources

    source_arguments, overrides = parse_arguments(arguments, required="SOURCE")
    settings = load_settings("detect", overrides)
    rotate = settings.pop("rotate", "auto")
    detector = create_configured_detector(
        model_paths, settings, default_min_score=DEFAULT_MIN_SCORE
    )
    with report_issues() as issues:
        sources = resolve_sources(source_arguments, output_directory, issues)
        if not sources:
            return
        summary = run_detection(detector, sources, output_directory, issues, rotate=rotate)
        report = {
            "frames": summary.frames,
            "faces": summary.faces,
            "detections": str(output_directory / DETECTIONS_FILE_NAME),
        }
        print_report(report, as_json=as_json)
