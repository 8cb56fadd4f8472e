"""Single simulated runs: learning, participation, failures and DP-SGD."""

import shutil

import pytest
from opacus.accountants import RDPAccountant

from fedmask import weights
from fedmask.data.sample import write_sample
from fedmask.models.serialization import ModelFile
from fedmask.vision.images import read_image
from fedmask_server.federation.initialization import create_starting_model
from fedmask_server.federation.state import ServerState
from fedmask_simulation.federation import dp_trainer
from fedmask_simulation.federation.monitor import RoundFailedError
from fedmask_simulation.federation.partitioning import partition_faces
from fedmask_simulation.federation.runner import run_federation
from tests.helpers.assertions import assert_states_equal
from tests.helpers.crops import make_colored_crops
from tests.helpers.simulation import load_simulation_config, load_weights, read_csv, read_metrics
from tests.helpers.torch import DEVICES


def collect_round_records(*overrides):
    """Run a federation on synthetic crops, and return the server's record of each round."""
    config = load_simulation_config("holdout=0", "device=cpu", *overrides)
    records = []
    run_federation(
        ServerState.from_model(create_starting_model(config)),
        partition_faces(make_colored_crops(40), config),
        config,
        on_round=lambda state, _: records.append(state.last_round),
    )
    return records


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_ten_clients_learn_from_scratch(simulate, cli, tmp_path, device):
    write_sample(tmp_path / "val", 5, seed=1)
    overrides = ["model.width=8", "rounds=12", "lr=0.01", "batch_size=8", "augment.camera=0"]
    report = simulate("--val", tmp_path / "val", *overrides, f"device={device}").json

    metrics = read_metrics(tmp_path / "out")
    assert [sum(counts) for counts in metrics["clients"].values()] == [24] * 10
    assert [row["round"] for row in metrics["history"]] == list(range(1, 13))
    accuracies = [row["val"]["accuracy"] for row in metrics["history"]]
    assert accuracies[0] < 0.7 < accuracies[-1] == report["val"]["accuracy"]
    assert [
        float(row["val_accuracy"]) for row in read_csv(tmp_path / "out/rounds.csv")
    ] == accuracies
    model = ModelFile.load(tmp_path / "out/model.safetensors")
    assert model.provenance["settings"]["start"] == "scratch"
    assert read_image(tmp_path / "out/accuracy.png").shape == (484, 770, 3)

    evaluation = cli("evaluate", tmp_path / "val", "--model", report["model"], "--json").json
    assert evaluation["classifier"]["accuracy"] == pytest.approx(accuracies[-1], abs=0.11)


def test_fixed_participants():
    records = collect_round_records("rounds=4", "participants=2")
    assert [record.participants for record in records] == [["client-01", "client-02"]] * 4


def test_resampled_participants():
    records = collect_round_records("rounds=4", "participants=2", "redraw=true")
    assert [len(record.participants) for record in records] == [2] * 4
    assert len({tuple(record.participants) for record in records}) > 2


def test_round_is_retried_after_dropouts():
    records = collect_round_records("rounds=4", "participants=1", "dropout=0.8")
    assert [record.participants for record in records] == [["client-01"]] * 4


@pytest.mark.parametrize(
    "overrides", [["summation=masked"], ["dropout=0.999999"]], ids=["no quorum", "retry limit"]
)
def test_round_that_cannot_succeed_raises(overrides):
    with pytest.raises(RoundFailedError):
        collect_round_records("participants=1", *overrides)


def test_privacy_budget_is_spent_exactly_and_noise_is_seeded(simulate, tmp_path, monkeypatch):
    accountant = RDPAccountant()
    create_task = dp_trainer.DpSgdTask

    def create_accounted_task(*arguments, privacy):
        charge = (privacy.noise_multiplier, privacy.sample_rate, privacy.steps_per_epoch)
        accountant.history.append(charge)
        return create_task(*arguments, privacy=privacy)

    overrides = ["epsilon=3", "public=0.2", "public_epochs=1", "clients=1", "rounds=3"]
    simulate(*overrides, "batch_size=8", output_name="first")
    monkeypatch.setattr(dp_trainer, "DpSgdTask", create_accounted_task)
    simulate(*overrides, "batch_size=8", output_name="second")
    assert 2.95 < accountant.get_epsilon(1e-5) <= 3
    assert_states_equal(load_weights(tmp_path / "second"), load_weights(tmp_path / "first"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([f"teacher={weights.LOCATOR}"], str(weights.LOCATOR)),
        (["search_epochs=1", "start=null"], "search_epochs needs start=scratch"),
    ],
    ids=["teacher", "search"],
)
def test_unsuitable_model_is_one_error(simulate, overrides, message):
    assert message in simulate(*overrides).error


def test_validation_overlap_is_a_warning(simulate, sample_directory):
    result = simulate("--val", sample_directory, "rounds=1", "clients=1", "epochs=0")
    assert result.exit_code == 0
    assert "warning: 30 images of --val are also training images" in result.stderr


def test_damaged_image_is_skipped_with_exit_status_1(simulate, sample_directory, tmp_path):
    data = shutil.copytree(sample_directory, tmp_path / "data")
    (data / "crowd-003.jpg").write_text("damaged")
    result = simulate("rounds=1", "clients=1", "epochs=0", "holdout=0", "dev=0", data=data)
    assert result.exit_code == 1
    assert "crowd-003.jpg" in result.error
    assert sum(read_metrics(tmp_path / "out")["clients"]["client-1"]) == 29 * 8
