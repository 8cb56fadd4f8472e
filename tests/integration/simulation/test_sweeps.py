"""Sweeps through `fedmask simulate`: reports, reuse of finished runs, resumption and errors."""

from pathlib import Path

import numpy as np
import pytest

from fedmask import weights
from fedmask.common.issues import IssueCollector
from fedmask.data.loader import read_dataset
from fedmask.training.checkpoint import ModelCheckpointer
from fedmask_simulation.experiments.sweeps import plan_sweep
from fedmask_simulation.job import run_simulation_job
from tests.helpers.assertions import assert_states_equal
from tests.helpers.config import TINY_CLASSIFIER
from tests.helpers.simulation import load_weights, read_csv


@pytest.mark.slow
def test_sweep_writes_tables_and_a_self_contained_page(simulate, tmp_path, page):
    report = simulate(
        "rounds=2", "participants=2,10", "redraw=false,true", "seed=0,1", "-m", "dev=0.2"
    ).json
    # With all ten clients, `redraw` has no effect, so those runs are executed once.
    assert len(list((tmp_path / "out/runs").iterdir())) == 6
    rows = read_csv(tmp_path / "out/rounds.csv")
    assert len(rows) == 16
    assert all(row["sites"] == row["participants"] for row in rows)
    final_accuracies = [
        float(row["dev_accuracy"])
        for row in rows
        if (row["participants"], row["redraw"], row["round"]) == ("10", "False", "2")
    ]
    assert report["results"][2]["accuracy"] == pytest.approx(np.mean(final_accuracies))
    summary_accuracies = [float(row["accuracy"]) for row in read_csv(tmp_path / "out/summary.csv")]
    assert summary_accuracies == [row["accuracy"] for row in report["results"]]

    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(Path(report["report"]).as_uri())
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [770, 880]
    text = page.inner_text("body")
    for expected in ("flwr 1.42", "0, 1", "weight_decay: ", "redraw: true"):
        assert expected in text
    assert [url for url in requested_urls if not url.startswith("data:")] == [page.url]


def test_interrupted_sweep_resumes_to_the_same_models(
    simulate, sample_directory, tmp_path, monkeypatch
):
    overrides = ["rounds=4", "clients=3", "seed=0,1", "strategy=fedadam", "keep_adam=true"]
    overrides += ["participants=2", "redraw=true", "dropout=0.3"]
    expected_results = simulate(*overrides, output_name="uninterrupted").json["results"]
    save_checkpoint = ModelCheckpointer.save
    saved_rounds = []

    def save_and_interrupt(checkpointer, content):
        save_checkpoint(checkpointer, content)
        saved_rounds.append(content.provenance["last"]["round"])
        if len(saved_rounds) == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(ModelCheckpointer, "save", save_and_interrupt)
    sweep = plan_sweep([*TINY_CLASSIFIER, *overrides])
    images = read_dataset(sample_directory).images
    with pytest.raises(KeyboardInterrupt):
        run_simulation_job(
            sweep, images, [], tmp_path / "out", IssueCollector(), checkpoint_interval_seconds=-1
        )
    assert saved_rounds == [1, 2, 3, 4, 1, 2]

    result = simulate(*overrides)
    assert result.json["results"] == expected_results
    assert "Resuming after round 2" in result.stderr
    assert saved_rounds[6:] in ([4], [3, 4])  # The finished run is not repeated.
    assert not list(tmp_path.rglob("checkpoint.safetensors"))
    for directory in (tmp_path / "uninterrupted/runs").iterdir():
        resumed_weights = load_weights(tmp_path / "out/runs" / directory.name)
        assert_states_equal(resumed_weights, load_weights(directory))


def test_arm_that_the_data_cannot_have_is_rejected_before_any_run(simulate, tmp_path):
    error = simulate("experiment=gap").error
    assert "arm 'A client per source': split=source needs" in error
    assert "omit this arm with arms=1,2" in error
    assert not (tmp_path / "out/runs").exists()


def test_checkpoint_of_other_settings_is_not_resumed(simulate, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ModelCheckpointer, "finish_run", raise_interrupt)
    assert simulate("rounds=1", "clients=1").exit_code == 130
    monkeypatch.undo()
    assert "is from other data or settings" in simulate("rounds=2", "clients=1").error
    assert simulate("rounds=1", "clients=1").json["rounds"] == 1


def test_sweeps_in_one_directory_reuse_common_runs(simulate, tmp_path):
    first_results = simulate("rounds=1", "clients=2,3").json["results"]
    second_results = simulate("rounds=1,2", "clients=3").json["results"]
    assert second_results[0]["accuracy"] == first_results[1]["accuracy"]
    assert len(list((tmp_path / "out/runs").iterdir())) == 3
    assert "holds a sweep" in simulate("rounds=1").error


def test_other_settings_never_replace_a_run(simulate):
    first = simulate("rounds=1")
    repeated = simulate("rounds=1")
    assert repeated.json == first.json
    assert "Round 1" in first.stderr
    assert "Round 1" not in repeated.stderr
    assert "already exists" in simulate("rounds=2").error
    assert "already exists" in simulate("rounds=1,2").error


def test_experiment_rejects_a_start_that_was_trained_on_its_data(simulate):
    trained_model = simulate("rounds=1", "clients=1", output_name="trained").json["model"]
    for start in ("null", weights.CLASSIFIER, trained_model):
        assert "must not start" in simulate("experiment=faults", f"start={start}").error


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["experiment=participaton"], "choose from architectures"),
        (["seed=range(100000)"], "over 10,000 runs"),
        (["seed=range(0)"], "empty"),
        (["clients=3,4", "participants=4"], "more than clients"),
        (["epsilon=8"], "needs a trained model"),
        (["strategy=fedavg,fedmedian", "summation=masked"], "summation=clear"),
        (["strategy=fedavg", "strategy.target=os.system"], "not part of fedmask"),
    ],
)
def test_invalid_sweep_is_rejected_before_any_run(simulate, tmp_path, overrides, message):
    assert message in simulate(*overrides).error
    assert not (tmp_path / "out").exists()
