import pytest

from fedmask.search.comparison import Arm, Trial, Verdict, compute_verdict, summarize_arms


@pytest.mark.parametrize(
    ("accuracy", "latency", "expected"),
    [
        (0.915, 0.6, (True, False, True)),
        (0.905, 0.6, (False, False, True)),
        (0.945, 0.6, (True, True, True)),
        (0.945, 0.7, (True, False, True)),
        (0.855, 0.6, (False, False, False)),
    ],
)
def test_difference_must_exceed_the_standard_deviation(space, accuracy, latency, expected):
    def create_arm(mean):
        trials = [Trial(seed=0, accuracy=mean + delta, macro_f1=0) for delta in (-0.01, 0, 0.01)]
        return Arm(
            architecture=space.reference,
            latency=latency,
            validation_loss=0,
            candidate_losses=(),
            trials=trials,
        )

    means = {"searched": accuracy, "plain": 0.9, "reference": 0.95, "random": 0.85}
    summaries = summarize_arms({name: create_arm(mean) for name, mean in means.items()})
    assert summaries[0].accuracy_std == pytest.approx(0.01)
    assert compute_verdict(summaries) == Verdict(*expected)
