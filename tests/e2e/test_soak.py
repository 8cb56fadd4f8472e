import pytest

from tests.helpers.soak import SoakConfig, run_soak
from tests.helpers.soak_faults import FaultKind


@pytest.mark.slow
def test_federation_loses_nothing_through_faults_and_a_restore(tmp_path):
    kinds = [FaultKind.SERVER_KILL, FaultKind.SITE_KILL, FaultKind.OUTAGE, FaultKind.SLOWDOWN]
    config = SoakConfig(
        round_count=8, site_count=4, fault_counts=dict.fromkeys(kinds, 1), slowdown_seconds=3
    )

    report = run_soak(tmp_path, config)

    assert report.round_count > report.recovered_round > report.backup_round > 0
    assert (report.server_kill_count, report.site_kill_count) == (1, 1)
    assert (report.outage_count, report.slowdown_count, report.key_rotation_count) == (1, 1, 1)
