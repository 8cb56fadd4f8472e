"""The commands that run a site, and report on it."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from fedmask.cli.options import JsonOption, OverridesArgument
from fedmask.cli.output import print_report
from fedmask.common.background import exit_on_thread_failure
from fedmask.common.errors import StorageError
from fedmask_client.cli.options import SitePathArgument, open_site

if TYPE_CHECKING:
    from fedmask_client.diagnostics import CheckResult


def run_service(site_path: SitePathArgument, overrides: OverridesArgument = None) -> None:
    """Count people, collect crops and train. Settings include webhook, min_cohort and device."""
    from fedmask_client.service import run_site

    with exit_on_thread_failure():
        run_site(open_site(site_path), overrides or [])


def show_status(site_path: SitePathArgument, *, as_json: JsonOption = False) -> None:
    """Show the dashboard's link, cameras, model and faces."""
    from fedmask_client.status import get_site_status
    from fedmask_client.storage.verification import verify_cameras_and_models

    directory = open_site(site_path)
    with suppress(StorageError):  # The report needs no store key.
        verify_cameras_and_models(directory)
    print_report(get_site_status(directory), as_json=as_json)


def check_site_health(site_path: SitePathArgument) -> None:
    """Exit with 0 if `run` is running and responds. For containers and monitoring."""
    from fedmask.web.health import check_health

    check_health(open_site(site_path))
    print("healthy")


def diagnose_site(
    site_path: SitePathArgument,
    overrides: OverridesArgument = None,
    *,
    clear_quarantine: Annotated[
        bool, typer.Option("--clear-quarantine", help="First delete the quarantined items.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Diagnose problems, and show how to fix each.

    It checks the cameras, disk, clock, certificate, server, device, state directory, key and store.
    """
    from fedmask_client.diagnostics import run_checks

    directory = open_site(site_path)
    if clear_quarantine:
        directory.retention.clear_quarantine()
    results = []
    for result in run_checks(directory, directory.load_config(overrides or [])):
        results.append(result)
        if not as_json:
            print(_format_check_result(result), flush=True)
    if as_json:
        print_report({"checks": results}, as_json=True)
    if not all(result.passed for result in results):
        raise typer.Exit(1)


def _format_check_result(result: "CheckResult") -> str:
    if result.passed:
        return f"ok    {result.name}: {result.detail}"
    return f"FAIL  {result.name}: {result.detail}\n      To fix: {result.remedy}"
