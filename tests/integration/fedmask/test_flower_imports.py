import re
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[3]
PUBLIC_MODULES = {
    "flwr.app",
    "flwr.clientapp",
    "flwr.serverapp",
    "flwr.serverapp.exception",
    "flwr.serverapp.strategy",
}


def test_only_the_adapter_imports_flower_internals():
    imported_modules = set()
    for package in ("fedmask", "server", "client", "simulation"):
        for path in (REPOSITORY_ROOT / package).rglob("*.py"):
            if path.parent.name != "flower":
                imported_modules.update(
                    re.findall(r"(?:from|import) (flwr[\w.]*)", path.read_text())
                )
    assert "flwr.app" in imported_modules
    assert imported_modules <= PUBLIC_MODULES
