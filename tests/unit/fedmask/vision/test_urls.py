from urllib.parse import quote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedmask.vision.urls import MAX_URL_LENGTH, CameraUrlError, parse_camera_url

PASSWORDS = st.text("ab1@:/#?%=&. ", max_size=10).map("Q{}Z".format)


@pytest.mark.parametrize(
    ("text", "location", "redacted"),
    [
        ("rtsp://me:p@ss#/:%@h:1/a", "rtsp://me:p%40ss%23%2F%3A%25@h:1/a", "rtsp://h:1/a"),
        ("RTSP://me:p%40?s@h/a?b=1", "rtsp://me:p%40%3Fs@h/a?b=1", "rtsp://h/a"),
        ("rtsp://me@x.org:pw@h/a", "rtsp://me%40x.org:pw@h/a", "rtsp://h/a"),
        ("rtsp://me:p@ss/w@[::1]/a", "rtsp://me:p%40ss%2Fw@[::1]/a", "rtsp://[::1]/a"),
        ("http://me:p@ss@h/v?token=a@b", "http://me:p%40ss@h/v?token=a@b", "http://h/v"),
    ],
)
def test_credentials_are_escaped_and_redacted(text, location, redacted):
    assert parse_camera_url(text) == (location, redacted)


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("http://h/v?user=a@b&pwd=c@d", "http://h/v"),
        ("http://h:8080/v?user=a@b&pwd=c@d", "http://h:8080/v"),
        ("http://h:8080?u=a@b&p=c@d", "http://h:8080"),
        ("http://me:pw@h.example/v?id=a@b", "http://h.example/v"),
        ("http://h:1984/api?src=rtsp://u:p@10.0.0.5/a", "http://h:1984/api"),
        ("rtsp://h/u=a_password=p_@s_c=1", "rtsp://h/u=***"),
        ("rtsp://h/live;loginpas%3Dsecret", "rtsp://h/live;loginpas%3D***"),
        ("rtsp://10.0.0.5:554/relay/me:se/cret@h/a", "rtsp://10.0.0.5:554/relay/***"),
        ("rtsp://h/door@2", "rtsp://h/***"),
    ],
)
def test_at_sign_after_the_host_does_not_change_the_host(text, redacted):
    assert parse_camera_url(text) == (text, redacted)


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://me:secret@h/door@2",
        "rtsp://me:12/secret@h/a",
        "rtsp://domain/me:secret@10.0.0.5/a",
        "rtsp://me:secret/a",
        "http://h:80a/v?pwd=secret@b",
        "http://h:99999/v?pwd=secret",
        "http://h/v?pwd=secret\r\nHost: b",
        "rtsp://me:secret@",
        "rtsps://me:secret@a..b/a",
        "rtsps://me:secret@[camera]/a",
        "rtsp://me:secret" + "@a/" * MAX_URL_LENGTH,
    ],
    ids=lambda text: text[:40],
)
def test_invalid_or_ambiguous_host_is_rejected_without_quoting_the_url(text):
    with pytest.raises(CameraUrlError) as raised:
        parse_camera_url(text)
    assert "secret" not in str(raised.value)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    st.sampled_from(["me:{}@HOST/a", "HOST/a?user=m@e&pwd={}", "me:{0}@HOST/a/password={0}"]),
    st.sampled_from(["camera", "camera.example:554", "10.0.0.5", "[::1]:80"]),
    PASSWORDS,
)
def test_url_is_rejected_or_has_the_intended_host(template, host, password):
    template = "rtsp://" + template.replace("HOST", host)
    try:
        url = parse_camera_url(template.format(password))
    except CameraUrlError:
        url = parse_camera_url(template.format(quote(password, safe="")))
    assert urlsplit(url.location).netloc.rpartition("@")[2] == host
    assert not {"Q", "Z"} & set(url.redacted)
    assert parse_camera_url(url.location) == url


@pytest.mark.parametrize("text", ["video.mp4", "/dev/video0", "me:secret@h/a", ""])
def test_text_without_scheme_is_not_a_url(text):
    assert parse_camera_url(text) is None
