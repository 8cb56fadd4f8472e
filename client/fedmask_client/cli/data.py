"""The commands that add and erase a site's faces."""

from typing import Annotated

import typer

from fedmask.cli.datasets import load_training_images
from fedmask.cli.options import ClassMapOption, DatasetArgument, JsonOption
from fedmask.cli.output import print_report, report_issues
from fedmask.common.errors import ConfigError
from fedmask_client.cli.options import (
    CameraOption,
    SitePathArgument,
    TimeOption,
    open_or_create_site,
    open_site,
)


def add_data(
    site_path: SitePathArgument,
    data_path: DatasetArgument,
    class_map: ClassMapOption = None,
    *,
    as_json: JsonOption = False,
) -> None:
    """Store the faces of labeled images, encrypted."""
    from fedmask_client.models import ingestion
    from fedmask_client.models.label_check import update_label_conflicts

    with report_issues() as issues:
        images = load_training_images([data_path], class_map, issues, keep_exported_crops=True)
        directory = open_or_create_site(site_path)
        crop_store = directory.open_crop_store()
        print_report(ingestion.add_data(crop_store, images, issues), as_json=as_json)
        update_label_conflicts(directory, crop_store)


def erase_data(
    site_path: SitePathArgument,
    camera: CameraOption = None,
    since: TimeOption = None,
    until: TimeOption = None,
    *,
    erase_all: Annotated[bool, typer.Option("--all", help="All data.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Permanently erase a camera's or a time range's data. That is crops, labels and counts."""
    from fedmask_client.storage.erasure import forget_data

    has_filter = any(option is not None for option in (camera, since, until))
    if erase_all == has_filter:
        raise ConfigError("specify what to erase: either --camera, --since and --until, or --all")
    summary = forget_data(open_site(site_path), camera, since, until)
    note = "This cannot alter published models, or retract what a round has already aggregated."
    print_report({"erased": summary, "note": note}, as_json=as_json)
