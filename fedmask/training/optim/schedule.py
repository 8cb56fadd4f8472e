"""Learning-rate schedules."""

import math

from fedmask.training.config import OptimizerName, Recipe

_WARMUP_FRACTION = 0.03
_WARMUP_START_FACTOR = 0.02
# The cosine factor falls from 1 to 0.01.
_COSINE_MIDPOINT = 0.505
_COSINE_AMPLITUDE = 0.495

# DRFL paper, section 4.3.3: Adam for 10 epochs, then SGD, which decays at epochs 20 and 40.
_PAPER_EPOCHS = 50  # The paper gives no total.
_PAPER_SGD_FACTORS = {10: 1.0, 20: 0.1, 40: 0.01}  # by the epoch from which each applies
_SGD_RATE_MULTIPLIER = 10  # The paper gives no rates. SGD needs about ten times Adam's.


def compute_learning_rates(recipe: Recipe, progress: float) -> dict[OptimizerName, float]:
    """Return the rate of each optimizer that steps at `progress`, the run's completed fraction.

    Muon always has an entry, which applies only if the recipe uses it.
    """
    rate = recipe.learning_rate
    if recipe.schedule != "constant":
        rate *= min(1, _WARMUP_START_FACTOR + progress / _WARMUP_FRACTION)
    if recipe.schedule == "cosine":
        rate *= _COSINE_MIDPOINT + _COSINE_AMPLITUDE * math.cos(math.pi * progress)
    if recipe.schedule == "steps":
        passed = [milestone for milestone in recipe.decay_milestones if progress >= milestone]
        rate *= recipe.decay_factor ** len(passed)
    if recipe.schedule == "paper":
        epoch = progress * _PAPER_EPOCHS
        sgd_factors = [factor for start, factor in _PAPER_SGD_FACTORS.items() if epoch >= start]
        if sgd_factors:
            rate *= sgd_factors[-1]
            return {"sgd": _SGD_RATE_MULTIPLIER * rate, "muon": rate}
    main_optimizer: OptimizerName = "sgd" if recipe.optimizer == "sgd" else "adam"
    return {main_optimizer: rate, "muon": rate}
