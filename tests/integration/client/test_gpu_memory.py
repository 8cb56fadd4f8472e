"""A site whose GPU is out of memory."""

import numpy as np
import torch

from fedmask_client.diagnostics import _check_device
from fedmask_client.models.local_trainer import LocalTrainer
from fedmask_client.models.tuner import ModelTuner
from fedmask_client.storage.live_model import SHIPPED_MODEL
from tests.helpers.adapter import add_images, get_tiny_state, run_step, start_tasks
from tests.helpers.federation import MODEL_CONFIG
from tests.helpers.gpus import OUT_OF_MEMORY_ERROR, MockGpu, mock_gpus


def test_gradient_is_computed_on_the_cpu(site_directory, monkeypatch, caplog):
    monkeypatch.setattr("fedmask_client.privacy.budget.MIN_UNLABELED_GENERATION_SIZE", 4)
    add_images(site_directory, range(10))
    with mock_gpus(MockGpu(OUT_OF_MEMORY_ERROR)):
        release = run_step(start_tasks(site_directory, "device=cuda"))
    assert release.group_count > 0
    assert np.linalg.norm(release.gradient) > 0
    assert "Using the CPU for this task" in caplog.text


def test_trainer_uses_the_gpu_again_when_it_has_memory():
    gpu = MockGpu(free_bytes=0)
    trainer = LocalTrainer(torch.device("cuda"))
    with mock_gpus(gpu):
        cpu_handler = trainer.get_family_handler(MODEL_CONFIG)
        assert cpu_handler.load_classifier(get_tiny_state()).device.type == "cpu"
        gpu.free_bytes = 2**33
        assert trainer.get_family_handler(MODEL_CONFIG) is not cpu_handler


def test_failed_allocation_during_tuning_is_logged(site_directory, monkeypatch, caplog):
    def fail_allocation(*_):
        raise RuntimeError(OUT_OF_MEMORY_ERROR)

    monkeypatch.setattr(ModelTuner, "_tune_model", fail_allocation)
    config = site_directory.load_config([])
    tuner = ModelTuner(site_directory, config, site_directory.open_crop_store(), trainer=None)
    tuner.update_tuned_model(SHIPPED_MODEL, base_file=None)
    assert "No model was tuned: the GPU is out of memory" in caplog.text


def test_doctor_gives_the_reason_for_the_cpu():
    with mock_gpus(MockGpu(OUT_OF_MEMORY_ERROR)):
        result = _check_device("auto", has_invite=True)
    assert "trains on cpu, because cuda:0 is unavailable" in result.detail
