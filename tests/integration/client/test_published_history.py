"""Which published versions a site stores and uses, after a rollback or damage."""

from dataclasses import replace

import pytest

from fedmask import Label
from fedmask.federation.checkpoint import Checkpoint
from fedmask.federation.errors import RequestRejectedError
from fedmask.federation.messages import Publish, SyncHistory
from fedmask.flower.chunks import split_into_chunks
from fedmask.models.serialization import serialize_state
from fedmask_client.federation.chunk_cache import create_chunk_cache
from fedmask_client.federation.hooks import SiteHooks
from fedmask_client.models.importing import import_published_model
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.invite import read_invite
from fedmask_client.storage.published_model import load_published_model
from fedmask_server.enrollment import invites
from fedmask_server.storage.directory import ServerDirectory
from tests.helpers.history import get_site_version, zero_file_range
from tests.helpers.model_selection import SHIPPED, create_selector, get_model_names, shift_logit


def make_checkpoint(sequence, *abandoned_rounds):
    return Checkpoint(sequence=sequence, abandoned_rounds=list(abandoned_rounds), ciphertext=b"")


def publish_version(hooks, version, checkpoint=None, state=SHIPPED.state):
    header = Publish(version=version, model=SHIPPED.config, checkpoint=checkpoint)
    hooks.on_published(header, serialize_state(state))


@pytest.fixture
def site(create_invite, tmp_path):
    return SiteDirectory.create(tmp_path / "a", read_invite(create_invite("a")), ["device=cpu"])


@pytest.fixture
def hooks(site):
    return SiteHooks(site, site.load_config())


def test_only_a_rollback_leads_to_an_older_version(site, hooks):
    publish_version(hooks, 18, make_checkpoint(1))
    with pytest.raises(RequestRejectedError, match="keeps version 18"):
        publish_version(hooks, 2, make_checkpoint(2))
    assert get_site_version(site) == 18

    publish_version(hooks, 2, make_checkpoint(3, (3, 18)))
    with pytest.raises(RequestRejectedError, match="version 18 has been rolled back"):
        publish_version(hooks, 18, make_checkpoint(1))
    assert get_site_version(site) == 2
    assert hooks.on_sync_history(SyncHistory()).header.checkpoint.sequence == 3


def test_abandoned_version_is_withdrawn_although_a_later_one_exists(site, hooks):
    publish_version(hooks, 2, state=shift_logit(Label.mask, 0.01))
    model = import_published_model(site.open_model_store(), load_published_model(site))
    selection = replace(site.live_model.get_selection(""), model=model, anchor=model)
    site.live_model.set_selections({"": selection})
    publish_version(hooks, 3)
    selector = create_selector(site)
    selector.update_live_model()
    assert get_model_names(site) == {"": "version 2"}

    hooks.on_sync_history(SyncHistory(checkpoint=make_checkpoint(1, (1, 2))))
    selector.update_live_model()
    assert get_model_names(site) == {"": "shipped"}


def test_damaged_file_is_not_used(site, hooks, caplog):
    publish_version(hooks, 1)
    assert load_published_model(site)
    zero_file_range(site.model_path)
    assert load_published_model(site) is None
    assert "'model.safetensors' is damaged" in caplog.text


def test_chunk_cache_has_no_model_of_a_previous_server(site, hooks, tmp_path):
    state = shift_logit(Label.mask, 0.01)
    publish_version(hooks, 1, state=state)
    chunk_ids = [chunk.chunk_id for chunk in split_into_chunks(serialize_state(state))]
    assert all(map(create_chunk_cache(site).find_chunk, chunk_ids))

    other_server = ServerDirectory.create(tmp_path / "other", "127.0.0.1", 1)
    site.save_invite(invites.create_invite(other_server, "a", 1))
    assert not all(map(create_chunk_cache(SiteDirectory(site.path)).find_chunk, chunk_ids))
