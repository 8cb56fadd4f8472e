import pytest

from tests.helpers.datasets import BOXES, make_labelme, read_only_image


@pytest.mark.parametrize(
    "shapes",
    [
        [{"shape_type": "rectangle", "points": [[60, 10], [20, 50]]}],
        [{"shape_type": "circle", "points": [[40, 30], [52, 46]]}],
        [{"points": [[20, 10], [60, 20], [30, 50]]}, {"shape_type": "point", "points": [[1, 1]]}],
        [
            {"shape_type": "polygon", "group_id": 0, "points": [[20, 10], [30, 10], [30, 20]]},
            {"shape_type": "polygon", "group_id": 0, "points": [[50, 40], [60, 40], [60, 50]]},
        ],
    ],
    ids=["rectangle", "circle", "polygon_and_point", "group"],
)
def test_shapes(tmp_path, shapes):
    text = make_labelme(shapes=[shape | {"label": "mask"} for shape in shapes])
    assert read_only_image(tmp_path, {"a.json": text}).xyxy.tolist() == BOXES[:1]
