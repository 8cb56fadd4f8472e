"""A server directory and real sites that exchange checkpoints and models in this process."""

import shutil

from fedmask.federation.messages import ProtocolMessage, Publish, Rejected
from fedmask.flower.transport import GridTransport
from fedmask.models.serialization import ModelFile, serialize_state
from fedmask_client.federation.aggregation import ClearClientAggregator
from fedmask_client.federation.client import Client
from fedmask_client.federation.hooks import SiteHooks
from fedmask_client.storage.directory import SiteDirectory
from fedmask_server.enrollment.invites import create_invite
from fedmask_server.enrollment.registration import redeem_invite
from fedmask_server.history_sync import HistorySynchronizer
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.state_store import DirectoryStateStore
from tests.helpers.federation import FixedTasks, RecordingGrid
from tests.helpers.server import make_next_state

_SYNC_PASS_COUNT = 5  # the query, the new checkpoint, a recovery and its checkpoint, and the reply


def enroll_site(server, name):
    """Create the site `name` beside `server`, and redeem its invite."""
    root = server.path.parent
    invite = create_invite(server, name, 1, root / f"{name}.invite")
    site = SiteDirectory.create(root / name, invite)
    redeem_invite(server, invite.token, site.public_key_pem)
    return site


def copy_server(server, name="copy"):
    """Copy the directory's files, as an operator's backup program would."""
    return ServerDirectory(shutil.copytree(server.path, server.path.with_name(name)))


def get_site_version(site):
    """Return the version in the site's `model.safetensors`."""
    return ModelFile.load(site.model_path).provenance["version"]


def zero_file_range(path):
    """Zero a quarter of a model file's tensor data, which leaves it a valid file."""
    content = bytearray(path.read_bytes())
    length = max(len(content) // 16 * 4, 4)
    content[-length:] = bytes(length)
    assert content != path.read_bytes()
    path.write_bytes(content)


class ServerRun:
    """One run of the server in `directory`, to which `sites` are connected.

    Its rounds are committed without training.
    """

    def __init__(self, directory, config, sites, site_config):
        self.store = DirectoryStateStore(directory, config)
        self.store.load()
        clients = {
            site.invite.site: Client(
                name=site.invite.site,
                aggregator=ClearClientAggregator(),
                tasks=FixedTasks(),
                hooks=SiteHooks(site, site_config),
            )
            for site in sites
        }
        self.grid = RecordingGrid(clients)
        self.transport = GridTransport(self.grid)
        self.synchronizer = HistorySynchronizer(directory, self.transport)

    def synchronize(self):
        """Exchange checkpoints until nothing is left to send."""
        for _ in range(_SYNC_PASS_COUNT):
            self.synchronizer.synchronize_sites()
        return self

    def commit_rounds(self, round_count):
        """Commit published rounds, send the last model, and return the state."""
        for _ in range(round_count):
            assert self.store.commit(make_next_state(self.store.load()))
        assert self.publish() == {}
        return self.store.load()

    def publish(self):
        """Send the published model to every site, and return the rejection codes by name."""
        state = self.store.load()
        checkpoint = self.synchronizer.get_checkpoint()
        header = Publish(version=state.version, model=state.model_config, checkpoint=checkpoint)
        request = ProtocolMessage(header, serialize_state(state.published))
        names = {item.node_id: name for name, item in self.transport.list_online_clients().items()}
        replies = self.transport.exchange_messages(dict.fromkeys(names, request), None)
        return {
            names[node_id]: reply.header.code
            for node_id, reply in replies
            if isinstance(reply.header, Rejected)
        }
