"""A grid whose clients take time to reply, on a virtual clock."""

import math
from collections import defaultdict

from fedmask.flower.messages import Sender, decode_message
from tests.helpers.federation import RecordingGrid


class TimedGrid(RecordingGrid):
    """Runs the clients of `grid`. Waiting for a reply advances `time` instead of sleeping.

    Attributes:
        delays: The seconds that each reply takes, by client name and then by the request's `kind`.
            The key "*" stands for all other kinds.
    """

    def __init__(self, grid, default_delay):
        public_keys = {node.name: node.public_key for node in grid.get_nodes()}
        super().__init__(grid.clients, public_keys)
        self.time = 0.0
        self.delays = defaultdict(lambda: {"*": default_delay})
        self._reply_times = {}

    def get_time(self):
        return self.time

    def reconnect_client(self, name):
        """Start a new connection, in which the client's unanswered requests are lost."""
        (node,) = (node for node in self.get_nodes() if node.name == name)
        node.last_activated_at = str(self.time)
        self.discard_messages(
            [
                message_id
                for message_id, message in self._pending_messages.items()
                if message.metadata.dst_node_id == node.node_id
            ]
        )

    def push_messages(self, messages):
        messages = list(messages)
        message_ids = super().push_messages(messages)
        for message_id, message in zip(message_ids, messages, strict=True):
            delays = self.delays[self._nodes[message.metadata.dst_node_id].name]
            kind = decode_message(message, Sender.SERVER).header.kind
            self._reply_times[message_id] = self.time + delays.get(kind, delays["*"])
        return message_ids

    def pull_messages(self, message_ids):
        return super().pull_messages(
            {key for key in message_ids if self._reply_times[key] <= self.time}
        )

    def wait_for_replies(self, message_ids, timeout):
        reply_time = min((self._reply_times[key] for key in message_ids), default=math.inf)
        # The minimum step keeps a timeout near the clock's precision from stalling it.
        self.time = max(min(reply_time, self.time + max(timeout, 1e-6)), self.time)
