"""The command that tries the recipients of alerts."""

import typer

from fedmask.cli.options import OverridesArgument
from fedmask_client.cli.options import SitePathArgument, open_site

_TEST_PAYLOAD = {"text": "This is a test alert from fedmask.", "kind": "test"}


def send_test_alert(site_path: SitePathArgument, overrides: OverridesArgument = None) -> None:
    """Send a test alert to the webhook and to each notify URL."""
    from fedmask.common.errors import ConfigError, NetworkError
    from fedmask.common.logging import logger
    from fedmask_client.monitoring import notifications

    directory = open_site(site_path)
    config = directory.load_config(overrides or [])
    if not notifications.has_recipients(config):
        raise ConfigError(
            "neither webhook nor notify is set", f"add one to {directory.settings_file.path}"
        )
    notifications.check_recipients(config)
    has_failed = False
    for recipient in notifications.list_recipients(config):
        try:
            notifications.send_alert(
                directory, recipient, _TEST_PAYLOAD, notifications.REQUEST_TIMEOUT_SECONDS
            )
        except NetworkError as error:
            logger.error("%s", error)
            has_failed = True
        else:
            name = f"notify URL {recipient.number}" if recipient.number else "the webhook"
            print(f"Sent to {name}.")
    if has_failed:
        raise typer.Exit(1)
