"""A real nginx on loopback, with the repository's recipe."""

import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.helpers.waiting import wait_until

_REPOSITORY_PATH = Path(__file__).parents[2]
_UPSTREAM_PORTS = {"server": 8443, "client": 8480}
_MAIN_TEMPLATE = """
daemon off;
master_process off;
user root;  # As root, nginx would chown `temp` to a user that a user namespace lacks.
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    {recipe}
}}
"""


@contextmanager
def run_nginx(directory, credentials, port, upstream_port, replacements=None, role="server"):
    """Serve `port` with `credentials`, a key and certificate in PEM, during the block.

    `replacements` maps text in the recipe of `role` to what replaces it.
    """
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if program is None:
        pytest.skip("nginx is not installed")
    directory.mkdir(exist_ok=True)
    credentials_path = directory / "credentials.pem"
    credentials_path.write_bytes(credentials)
    recipe = (_REPOSITORY_PATH / role / f"fedmask-{role}.nginx.conf").read_text()
    for old, new in {
        f"server 127.0.0.1:{_UPSTREAM_PORTS[role]}": f"server 127.0.0.1:{upstream_port}",
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/ssl/fedmask/fullchain.pem": str(credentials_path),
        "/etc/ssl/fedmask/privkey.pem": str(credentials_path),
        **(replacements or {}),
    }.items():
        assert old in recipe
        recipe = recipe.replace(old, new)
    (directory / "nginx.conf").write_text(_MAIN_TEMPLATE.format(recipe=recipe))

    def is_listening():
        assert process.poll() is None, (directory / "error.log").read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    command = [program, "-p", directory, "-c", "nginx.conf", "-e", "error.log"]
    with subprocess.Popen(command) as process:
        try:
            wait_until(is_listening)
            yield
        finally:
            process.kill()
