"""Searching a site's store for damage, and rebuilding a database whose pages are damaged."""

from contextlib import suppress

from fedmask.common.logging import logger
from fedmask.storage.database import DamagedDatabaseError
from fedmask.storage.salvage import rebuild_database
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.model_store import DamagedModelError
from fedmask_client.storage.published_model import load_published_model
from fedmask_client.storage.quarantine import DamageKind, record_rebuild

# The site can run without some of these rows. A lost pin, peer or charge would weaken its privacy.
_EXPENDABLE_TABLES = ("crops", "sightings", "models", "quarantine")


def verify_store(directory: SiteDirectory) -> None:
    """Decrypt every camera, model and crop, and quarantine the damaged ones.

    Raises:
        StoreKeyError: The store key is missing or wrong, in which case nothing is quarantined.
    """
    with suppress(DamagedDatabaseError):  # `verify_pages` reports that.
        verify_cameras_and_models(directory)
    with suppress(DamagedDatabaseError):
        directory.open_crop_store().verify_crops()


def verify_cameras_and_models(directory: SiteDirectory) -> None:
    """Run the part of `verify_store` whose duration does not depend on the number of crops."""
    directory.open_camera_store().list_cameras()
    load_published_model(directory)
    store = directory.open_model_store()
    for model in store.list_models():
        try:
            store.load_network(model)
            store.verify_weights(model)
        except DamagedModelError:
            store.quarantine_model(model)
    store.verify_onnx_file()


def verify_pages(directory: SiteDirectory) -> bool:
    """Return whether the structure of the database file is intact, and record it if it is not."""
    is_intact = directory.database.is_intact()
    with suppress(DamagedDatabaseError):
        names = [] if is_intact else [directory.DATABASE_FILE]
        directory.quarantine.set_damaged_items(DamageKind.DATABASE, names)
    return is_intact


def rebuild_site_database(directory: SiteDirectory) -> None:
    """Rebuild the database from its readable rows. No other process may have it open.

    Raises:
        StorageError: It is in use, an essential table is unreadable, or the disk is too small.
    """
    rebuild_database(directory.database, _EXPENDABLE_TABLES, record_rebuild)
    logger.warning("%s was damaged, and has been rebuilt", directory.database.path)
