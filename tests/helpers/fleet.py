"""A site's connection to a real server, with a function in the role of its ClientApp."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from flwr.app import Message

from fedmask.federation.messages import Contribution, ProtocolMessage
from fedmask.flower.messages import Sender, decode_message, encode_message
from fedmask.flower.node import connect_node
from fedmask.flower.transport import GridTransport
from fedmask_client.federation.server_client import create_server_client


@contextmanager
def connect_site(site, *, port=None, **node_arguments):
    """Yield the site's `FleetNode`. With `port`, it connects there, as to a relay."""
    invite = replace(site.invite, address=f"https://127.0.0.1:{port}") if port else site.invite
    with (
        create_server_client(site, invite) as http_client,
        connect_node(http_client, site.identity_key, **node_arguments) as node,
    ):
        yield node


def echo_payload(request):
    return ProtocolMessage(Contribution(), request.payload)


def handle_next_request(node, create_reply=echo_payload):
    """Reply to one request with `create_reply(request)`, and return whether one arrived."""

    def run_app(message, _):
        reply = create_reply(decode_message(message, Sender.SERVER))
        return Message(encode_message(reply), reply_to=message)

    return node.handle_next_message(run_app, None)


class SingleSiteTransport(GridTransport):
    """The server's side of a link with one site."""

    def send_request(self, request):
        """Queue `request`, and return its ID."""
        (client,) = self.list_online_clients().values()
        return self.send_messages({client.node_id: request})[client.node_id]

    def collect_reply(self, request_id):
        """Return the reply to a request that has ended, or None if it is lost."""
        ((_, reply),) = self.collect_replies([request_id])
        return reply

    def run_exchange(self, node, request, create_reply=echo_payload):
        """Send `request`, let `node` handle it, and return the reply."""
        request_id = self.send_request(request)
        assert handle_next_request(node, create_reply)
        return self.collect_reply(request_id)


def run_in_background(function, *arguments):
    """Start `function` on a thread, and return its future."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments)
    pool.shutdown(wait=False)
    return future
