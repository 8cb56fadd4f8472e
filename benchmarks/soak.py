"""A server and five sites complete 50 rounds through kills, slow links, rotations and a restore.

python -m benchmarks.soak OUT
"""

from pathlib import Path

import typer

from fedmask.common.schema import to_json
from tests.helpers.soak import SoakConfig, run_soak
from tests.helpers.soak_faults import FaultKind

_FAULT_COUNTS = {
    FaultKind.SERVER_KILL: 10,
    FaultKind.SITE_KILL: 20,
    FaultKind.OUTAGE: 5,
    FaultKind.SLOWDOWN: 5,
    FaultKind.KEY_ROTATION: 2,
}


def main(output_directory: Path, seed: int = 0) -> None:
    """Run the soak test at full size, and print its report as JSON."""
    config = SoakConfig(
        round_count=50,
        site_count=5,
        fault_counts=_FAULT_COUNTS,
        slowdown_seconds=20,
        bandwidths={"site-3": 8000},  # 64 kbit/s
        timeout_seconds=600,
        seed=seed,
    )
    print(to_json(run_soak(output_directory, config), indent=2))


if __name__ == "__main__":
    typer.run(main)
