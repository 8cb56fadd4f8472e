"""A tour of `simulate()`. Run it as a script, or cell by cell in VS Code, Spyder or Jupytext."""

# %% Generate a small dataset. Any directory of labeled images works in its place.
from collections.abc import Iterable
from pathlib import Path

from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from torch import Tensor
from torch.nn.functional import cross_entropy

from fedmask.common.arrays import StateDict
from fedmask.data.sample import write_sample
from fedmask_simulation import ClientRound, simulate

train, val = Path("sample/train"), Path("sample/val")
if not val.exists():
    write_sample(train, 20, seed=0)
    write_sample(val, 5, seed=1)
SMALL = ["model.size=16", "model.width=4", "augment.camera=0", "batch_size=16", "lr=0.01"]
SMALL += ["clients=4", "rounds=3", "holdout=0"]

# %% Run one federation, and read its metrics.
(run,) = simulate(train, *SMALL, val=val).runs
for result in run.rounds:
    print(f"round {result.round_number}: loss {result.local_loss:.2f}, {result.val.accuracy:.0%}")
print("recall:", run.last_round.val.recall)


# %% Change each client's loss and update.
def compute_focal_loss(logits: Tensor, labels: Tensor, client: ClientRound) -> Tensor:
    """Give the faces that are already classified well less weight."""
    losses = cross_entropy(logits, labels, reduction="none")
    return ((1 - (-losses).exp()) ** 2 * losses).mean()


def sparsify_update(delta: StateDict, client: ClientRound) -> StateDict:
    """Send a random half of the values, scaled so that the mean is unbiased."""
    return {
        name: 2 * array * (client.rng.random(array.shape) < 0.5) for name, array in delta.items()
    }


hooked = simulate(train, *SMALL, val=val, loss_hook=compute_focal_loss, update_hook=sparsify_update)
print(f"with hooks: macro-F1 {hooked.summary[0].macro_f1:.2f}")


# %% Use a Flower strategy that samples half of the clients, and sweep two seeds.
class WarmUp(FedAvg):
    """Raises the clients' learning rate over the first two rounds."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Scale the scheduled rate, which `config` has."""
        config["lr"] *= min(server_round / 2, 1)
        return super().configure_train(server_round, arrays, config, grid)


sweep = simulate(train, *SMALL, val=val, strategy=WarmUp(fraction_train=0.5), seed=range(2))
(row,) = sweep.summary
print(f"{row.participant_count:g} of {row.client_count} clients, {row.seed_count} seeds")
print("report:", sweep.report_path)  # pandas.DataFrame(sweep.round_rows) has each round's metrics.
