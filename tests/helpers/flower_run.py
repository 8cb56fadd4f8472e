"""Runs `flwr` with the given arguments, on a local SuperLink that ends with it.

`flwr run` would start the same SuperLink, but allow it only 15 s to start, and leave it running.
This must run in a network namespace of its own, where Flower's fixed port is free.
"""

import socket
import subprocess
import sys
import time

PORT = 39091
TIMEOUT_SECONDS = 900


def is_listening():
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", PORT)) == 0


def main():
    command = ["flower-superlink", "--insecure", "--simulation", "--isolation", "subprocess"]
    command += ["--host", "127.0.0.1", "--port", str(PORT)]
    with subprocess.Popen(command, stdout=sys.stderr) as superlink:
        try:
            while superlink.poll() is None and not is_listening():
                time.sleep(0.2)
            return subprocess.call(["flwr", *sys.argv[1:]], timeout=TIMEOUT_SECONDS)
        finally:
            superlink.terminate()


if __name__ == "__main__":
    sys.exit(main())
