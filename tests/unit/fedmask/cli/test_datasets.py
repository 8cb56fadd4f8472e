from fedmask.cli.datasets import load_images, load_training_images
from fedmask.common.issues import IssueCollector
from fedmask.vision.labels import Label
from tests.helpers.datasets import list_errors, write_blank_image, write_files


def test_class_map_is_applied_and_issues_are_collected(tmp_path):
    for split in ("train", "val"):
        write_blank_image(tmp_path / split / "n95/a.jpg")
    write_files(tmp_path, {"invalid.json": "{"})

    issues = IssueCollector()
    images = load_images(tmp_path, ["n95=mask"], issues)
    assert [image.label[0] for image in images] == [Label.mask]
    assert len(list_errors(issues)) == 1

    training_issues = IssueCollector()
    (image,) = load_training_images([str(tmp_path)], ["n95=mask"], training_issues)
    assert image.path == tmp_path / "train/n95/a.jpg"
    assert list_errors(training_issues) == list_errors(issues)
