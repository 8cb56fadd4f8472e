"""A peer with protocol version 1, which uses stock Flower's Fleet calls and object transfers."""

import httpx
import pytest
from fastapi import FastAPI
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID
from flwr.common.serde import message_to_proto
from flwr.proto import fleet_pb2, message_pb2
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.inflatable.inflatable_object import get_object_tree, iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.routers.fleet.node_auth import NodeAuthMiddleware
from flwr.superlink.routers.fleet.router import router
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from starlette.middleware import Middleware

from fedmask.crypto.identity import generate_identity_key, serialize_public_key
from fedmask.federation.errors import RequestRejectedError
from fedmask.federation.messages import Contribution, ProtocolMessage, Rejected
from fedmask.flower.messages import (
    Sender,
    create_instruction,
    decode_message,
    encode_message,
    set_message_id,
)
from fedmask.flower.node import connect_node
from fedmask.flower.version_1 import serialize_objects
from fedmask.web.listeners import open_listener, serve_app
from fedmask_client.federation.enrollment import join_federation
from fedmask_client.storage.invite import create_ssl_context
from tests.helpers.fleet import SingleSiteTransport

VERSION_1_CONTENT = RecordDict({"fedmask": ConfigRecord({"version": 1, "head": "{}", "blob": b""})})


def inflate_tree(tree, get_content):
    contents = {part.object_id: get_content(part.object_id) for part in iterate_object_tree(tree)}
    return inflate_object_from_contents(tree.object_id, contents)


def test_version_1_site_and_the_server_learn_each_others_version(
    superlink, create_invite, tmp_path
):
    site = join_federation(create_invite("a"), tmp_path / "a")
    transport = SingleSiteTransport(superlink)
    signer = NodeAuthHttpInterceptor(site.identity_key, site.identity_key.public_key())
    tls_context = create_ssl_context(site.invite)
    with FleetHttpClient(site.invite.address, interceptors=[signer], verify=tls_context) as client:
        activation = fleet_pb2.ActivateNodeRequest(public_key=site.public_key_pem)
        node = {"node_id": client.ActivateNode(activation).node_id}
        request_id = transport.send_request(ProtocolMessage(Contribution(), bytes(10**6)))
        pulled = client.PullMessages(fleet_pb2.PullMessagesRequest(node=node))

        def pull_object(object_id):
            call = message_pb2.PullObjectRequest(node=node, object_id=object_id)
            return client.PullObject(call).object_content

        message = inflate_tree(pulled.message_object_trees[0], pull_object)
        assert message.content["fedmask"]["version"] == 2
        set_message_id(message, pulled.messages_list[0].metadata.message_id)
        reply = remove_content_from_message(Message(VERSION_1_CONTENT, reply_to=message))
        push = fleet_pb2.PushMessagesRequest(node=node, messages_list=[message_to_proto(reply)])
        assert not client.PushMessages(push).objects_to_push
    assert "upgrade the site" in str(transport.collect_reply(request_id))


@pytest.fixture
def stock_server():
    """The link state and the URL of stock Flower's Fleet API."""
    state = InMemoryLinkState(NoOpFederationManager(), InMemoryObjectStore())
    state.state = lambda: state
    app = FastAPI(
        middleware=[Middleware(ProtobufTranslationMiddleware), Middleware(NodeAuthMiddleware)]
    )
    app.include_router(router)
    app.state.linkstate_factory = state
    with open_listener("127.0.0.1", 0) as listener, serve_app(app, listener):
        yield state, f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_version_1_server_receives_the_sites_rejection(stock_server):
    state, url = stock_server
    key = generate_identity_key()
    public_key = serialize_public_key(key.public_key())
    node_id = state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, public_key, 0)
    run_id = state.create_run(
        None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
    )
    task_id = state.get_run_info(run_ids=[run_id])[0].primary_task_id
    state.claim_task(task_id)
    state.activate_task(task_id)

    def reject_message(message, _):
        with pytest.raises(RequestRejectedError) as caught:
            decode_message(message, Sender.SERVER)
        rejection = ProtocolMessage(Rejected.from_error(caught.value))
        return Message(encode_message(rejection), reply_to=message)

    store = state.object_store
    with httpx.Client(base_url=url, trust_env=False) as client, connect_node(client, key) as node:
        request = create_instruction(VERSION_1_CONTENT, run_id, node_id)
        set_message_id(request, request.object_id)
        store.preregister(run_id, get_object_tree(request))
        for object_id, content in serialize_objects(request).items():
            store.put(object_id, content)
        state.store_message_ins(remove_content_from_message(request))
        assert node.handle_next_message(reject_message, None)
    (reply_id,) = state.message_res_store
    reply = inflate_tree(store.get_object_tree(reply_id), store.get)
    assert "upgrade the server" in decode_message(reply, Sender.CLIENT).header.reason
