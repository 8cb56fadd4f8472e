import re
from collections import Counter
from http.server import BaseHTTPRequestHandler

import pytest

from fedmask.common.errors import ConfigError, NetworkError
from fedmask.data.download import ChecksumError, download_dataset, read_manifest
from tests.helpers.http import serve_http


def test_manifest_has_an_image_and_an_annotation_file_for_each_row():
    entries = read_manifest("md3")
    assert [(entry.remote_path, entry.local_path) for entry in entries[:2]] == [
        ("images/maksssksksss0.png", "train/maksssksksss0.png"),
        ("xml/maksssksksss0.xml", "train/maksssksksss0.xml"),
    ]
    splits = Counter(entry.local_path.partition("/")[0] for entry in entries)
    assert splits == {"train": 2 * 683, "val": 2 * 170}
    assert all(re.fullmatch("[0-9a-f]{64}", entry.sha256) for entry in entries)


def test_unknown_dataset(tmp_path):
    with pytest.raises(ConfigError, match="choose from md3"):
        download_dataset("md4", tmp_path)


@pytest.mark.parametrize(
    ("status", "error_type"), [(200, ChecksumError), (503, NetworkError), (None, NetworkError)]
)
def test_failed_download_writes_nothing(tmp_path, status, error_type):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if status:  # Otherwise the connection closes without a response.
                self.send_response(status)
                self.end_headers()

    with serve_http(Handler) as mirror_url, pytest.raises(error_type, match=r"sksss0\.png"):
        download_dataset("md3", tmp_path, mirror_url)
    assert not any(tmp_path.iterdir())
