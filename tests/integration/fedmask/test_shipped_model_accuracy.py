"""Lower bounds on the shipped models' metrics, on real images."""


def test_classifier_and_cascade(real_data, cli):
    report = cli("evaluate", real_data / "masks/val", "side=512", "min_score=0.2", "--json").json
    assert report["classifier"]["accuracy"] >= 0.94
    assert report["cascade"]["ap50"] >= 0.7


def test_classifier_on_cropped_faces(real_data, cli):
    report = cli("evaluate", real_data / "crops/val", "--json").json
    assert report["classifier"]["faces"] == 569
    assert report["classifier"]["accuracy"] >= 0.92


def test_locator_on_wider_sample(real_data, cli):
    report = cli("evaluate", real_data / "wider", "side=640", "--json").json
    assert report["pictures"] == 101
    assert report["wider"]["easy"] >= 0.8
