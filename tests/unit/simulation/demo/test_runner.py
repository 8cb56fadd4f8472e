from pathlib import Path

from fedmask.federation.privacy_mode import PrivacyMode
from fedmask_simulation.demo.runner import DemoResult
from tests.helpers.demo import make_measurements
from tests.helpers.simulation import make_round_record


def format_summary(**changes):
    rounds = [make_round_record(1), make_round_record(2)]
    measurements = make_measurements(**changes)
    result = DemoResult(rounds=rounds, measurements=measurements, output_directory=Path("out"))
    return result.format_summary()


def test_summary_reports_gains_losses_and_each_epsilon():
    assert format_summary().splitlines()[:10] == [
        "Rounds: 2 complete, 0 published.",
        "Accuracy on 400 images that no site has:",
        "  Infrared  before  60.0% (95% CI 58.0 to 62.0%)",
        "            after   80.0% (95% CI 78.0 to 82.0%)",
        "            change  +20.0 points (95% CI +18.0 to +22.0)",
        "  Daylight  before  97.0% (95% CI 95.0 to 99.0%)",
        "            after   96.0% (95% CI 94.0 to 98.0%)",
        "            change  -1.0 points (95% CI -3.0 to +1.0), not significant",
        "Epsilon spent per image, at delta 1e-05: site-1 3.00, site-2 7.50, site-3 3.00.",
        "The sample is one portrait with synthetic masks, so these figures are no benchmark.",
    ]


def test_full_model_summary_claims_no_epsilon():
    summary = format_summary(
        privacy_mode=PrivacyMode.FULL_MODEL, delta=None, epsilon_by_site={"site-1": None}
    )
    assert "privacy.mode=full_model: no differential privacy" in summary
    assert "epsilon" not in summary.lower()
