from dataclasses import replace

import torch

from fedmask.common.schema import to_dict
from fedmask.models.serialization import ModelFile
from fedmask.training.provenance import describe_run

CPU = torch.device("cpu")


def test_data_summary(classifier_config, wider_image, voc_image):
    record = to_dict(describe_run([wider_image, voc_image], classifier_config, CPU))
    assert list(record) == ["data", "settings", "versions", "hardware"]
    digest = record["data"].pop("labels_sha256")
    assert record["data"] == {"formats": ["voc", "wider"], "pictures": 2, "faces": 2}
    relabeled = describe_run([voc_image, voc_image], classifier_config, CPU)
    assert relabeled.data.labels_sha256 != digest


def test_model_paths_are_replaced_by_their_provenance(tmp_path, classifier_config, voc_image):
    path = tmp_path / "parent.safetensors"
    ModelFile(classifier_config.model, {}, {"epochs": 7}).save(path)
    config = replace(classifier_config, start=path, teacher=path)
    settings = describe_run([voc_image], config, CPU).settings
    assert settings["start"] == settings["teacher"] == {"epochs": 7}
