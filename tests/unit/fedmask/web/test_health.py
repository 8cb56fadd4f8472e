import pytest

from fedmask.common.errors import NetworkError, StorageError
from fedmask.web.dashboard import create_dashboard_app, open_dashboard_listener
from fedmask.web.health import check_health
from fedmask.web.listeners import serve_app


def test_health_requires_the_lock_and_readable_metrics(site_directory):
    errors = []

    def collect_metrics():
        if errors:
            raise errors[0]
        return []

    with pytest.raises(NetworkError, match="is not running"):
        check_health(site_directory)
    app = create_dashboard_app(site_directory, "client", collect_metrics)
    with site_directory.hold_run_lock():
        with open_dashboard_listener(site_directory, None) as listener, serve_app(app, listener):
            check_health(site_directory)
            errors.append(StorageError("the database is unreadable"))
            with pytest.raises(NetworkError, match="status 500"):
                check_health(site_directory)
        with pytest.raises(NetworkError, match="does not respond"):
            check_health(site_directory)
