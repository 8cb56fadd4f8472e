import pytest

from fedmask.common.errors import FedmaskError
from fedmask.common.schema import parse_as, to_dict, to_json
from fedmask_client.camera_config import CameraConfig, get_zone_vertices, parse_camera_overrides
from tests.helpers.site import make_camera_config


def parse_settings(**settings):
    return parse_as(CameraConfig, to_dict(make_camera_config()) | settings, "settings")


def test_overrides_survive_storage():
    settings = parse_camera_overrides(
        [
            "rotate=90",
            "include=[[0,0,0.5,1],[[0,0],[1,0],[1,1]]]",
            "line=[0,0.5,1,0.5]",
            "schedule=mon-fri 07:00-19:00; sat",
            "certificate=sha256 Fingerprint=" + ":".join(["A0"] * 32),
        ]
    )
    assert list(settings) == ["rotate", "include", "line", "schedule", "certificate"]
    config = parse_settings(**settings)
    assert parse_as(CameraConfig, to_json(config), "stored") == config
    assert (config.line, config.certificate) == (((0, 0.5), (1, 0.5)), "a0" * 32)
    assert list(map(get_zone_vertices, config.include)) == [
        ((0, 0), (0.5, 0), (0.5, 1), (0, 1)),
        ((0, 0), (1, 0), (1, 1)),
    ]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"exclude": [[0.5, 0, 0.5, 1]]}, "left,top,right,bottom"),
        ({"exclude": [0, 0, 1, 1]}, "left,top,right,bottom"),
        ({"include": [[[0, 0], [640, 0], [640, 480]]]}, "fractions"),
        ({"include": [[[0, 0], [0.5, 0.5], [1, 1]]]}, "collinear"),
        ({"include": [[[0, 0], [1, 0], [1, 1]] * 34]}, "at most 100 vertices"),
        ({"line": [[0, 0], [0, 0]]}, "two different points"),
        ({"line": [[0, 0.5], [1, 0.52]], "direction": "left"}, "parallel.*use up or down"),
        ({"rotate": 45}, "rotate: .*270"),
        ({"schedule": "weekdays"}, "schedule: .*invalid days"),
        ({"timezone": "Mars/Olympus"}, "unknown time zone"),
        ({"capture_size": 720}, "WIDTHxHEIGHT"),
        ({"certificate": "camera.pem"}, "SHA-256 fingerprint"),
    ],
)
def test_invalid_setting_is_explained(settings, expected):
    with pytest.raises(FedmaskError, match=expected):
        parse_settings(**settings)


@pytest.mark.parametrize("line", [[[0, 0.5], [1, 0.5]], [[1, 0.5], [0, 0.5]]])
def test_crossing_normal_ignores_the_order_of_the_points(line):
    assert parse_settings(line=line, direction="up").get_crossing_normal() == (0, -1)
    assert parse_settings(line=line, direction="down").get_crossing_normal() == (0, 1)
    assert parse_settings(line=line).get_crossing_normal() is None
