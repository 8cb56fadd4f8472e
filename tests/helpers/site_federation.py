"""Deployed sites' clients on their real directories, in this process and without a network."""

from fedmask_client.federation.hooks import SiteHooks
from fedmask_client.federation.site_client import create_site_client
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.invite import read_invite
from tests.helpers.crops import make_colored_crops
from tests.helpers.federation import RecordingGrid
from tests.helpers.site_storage import add_labeled_images


def create_labeled_site(invite_path, path, *, image_count, seed=0):
    """Create a site with `image_count` labeled images of one face each."""
    site = SiteDirectory.create(path, read_invite(invite_path), ["device=cpu"])
    faces = make_colored_crops(image_count, seed)
    add_labeled_images(site, faces.crops, faces.label)
    return site


def create_site_grid(sites, overrides=(), dropout_stages=None):
    """Start the clients of `sites`, whose settings files must be equal, with `overrides`."""
    config = sites[0].load_config(overrides)
    clients = {
        site.invite.site: create_site_client(site, config, SiteHooks(site, config))
        for site in sites
    }
    public_keys = {site.invite.site: site.public_key_pem for site in sites}
    return RecordingGrid(clients, public_keys, dropout_stages)
