from fedmask.common.errors import DataError
from fedmask.common.issues import IssueCollector
from fedmask.data.decoding import decode_images, map_images
from tests.helpers.datasets import list_errors, make_annotated_image, write_blank_image


def write_images(directory, widths):
    images = [make_annotated_image(path=directory / f"{width}.png") for width in widths]
    for image, width in zip(images, widths, strict=True):
        write_blank_image(image.path, (width, 4))
    return images


def test_unreadable_images_are_reported_and_order_is_kept(tmp_path):
    images = write_images(tmp_path, [9, 8, 7, 6])
    images[1].path.write_text("damaged")
    images[2].path.unlink()
    issues = IssueCollector()
    shapes = [(image.path.name, bgr.shape) for image, bgr in decode_images(images, "", issues)]
    assert shapes == [("9.png", (4, 9, 3)), ("6.png", (4, 6, 3))]
    damaged, missing = list_errors(issues)
    assert "8.png" in damaged
    assert "7.png" in missing


def test_error_in_function_skips_only_its_image(tmp_path):
    def get_width(image, bgr):
        if bgr.shape[1] < 5:
            raise DataError("too narrow")
        return bgr.shape[1]

    issues = IssueCollector()
    results = map_images(get_width, write_images(tmp_path, [4, 5]), "", issues)
    assert [width for _, width in results] == [5]
    assert list_errors(issues) == ["too narrow"]
