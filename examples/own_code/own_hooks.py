"""Client hooks: fedmask simulate DATA --out run --config-dir . loss_hook=own_hooks.adjust_logits"""

from torch import Tensor
from torch.nn.functional import cross_entropy

from fedmask.common.arrays import StateDict
from fedmask_simulation import ClientRound

POISONING_SCALE = -5


def adjust_logits(logits: Tensor, labels: Tensor, client: ClientRound) -> Tensor:
    """Offset the logits by the client's log class counts, which counters its label skew."""
    return cross_entropy(logits + logits.new_tensor(client.class_counts).log1p(), labels)


def poison_first_client(delta: StateDict, client: ClientRound) -> StateDict:
    """Reverse and amplify one client's update, to compare robust strategies with averaging."""
    if client.name.removeprefix("client-").lstrip("0") != "1":
        return delta
    return {name: POISONING_SCALE * array for name, array in delta.items()}
