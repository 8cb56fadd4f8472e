"""A classifier's losses for imperfect labels, and for crops that show no face."""

import math

from torch import Tensor, logaddexp, where
from torch.nn.functional import logsigmoid

from fedmask.vision.labels import UNLABELED, Label

NON_FACE = UNLABELED - 1
"""The training label of a crop that shows no face. `UNLABELED` is a face of unknown class."""

_LOG_TRANSITION_PROBABILITY = math.log(0.5)  # that an `incorrect` face gets a given other label
_UNIFORMITY_WEIGHT = 0.2


def compute_partial_label_loss(
    logits: Tensor, labels: Tensor, is_two_class: Tensor, error_rate: float = 0
) -> Tensor:
    """Return the mean negative log-likelihood of (n,) `labels`, given (n, 3) `logits`.

    Where `is_two_class`, an `incorrect` face has either other label, so a label's likelihood is
    p(label) + p(incorrect) / 2: forward correction (Patrini et al. 2017). Without the division,
    predicting `incorrect` for a whole dataset would have no loss. Elsewhere this is cross entropy.
    `error_rate` is the assumed fraction of random labels. `UNLABELED` and `NON_FACE` have no loss.
    """
    log_probabilities = logits.log_softmax(1)
    exact = log_probabilities.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    mislabeled = log_probabilities[:, int(Label.incorrect)] + _LOG_TRANSITION_PROBABILITY
    log_likelihoods = where(is_two_class, logaddexp(exact, mislabeled), exact)
    log_likelihoods = _mix_random_labels(log_likelihoods, error_rate, len(Label))
    return -where(labels > UNLABELED, log_likelihoods, 0).mean()


def compute_face_loss(logits: Tensor, labels: Tensor, error_rate: float = 0) -> Tensor:
    """Return the mean loss of the sum of the (n, 3) `logits` as the log-odds of a face.

    Softmax ignores that sum, so it is a fourth output that needs no change of architecture.
    The class probabilities of a `NON_FACE` crop are also pulled toward the uniform distribution.
    """
    is_face = labels != NON_FACE
    face_logits = logits.sum(1)
    log_likelihoods = logsigmoid(where(is_face, face_logits, -face_logits))
    binary_losses = -_mix_random_labels(log_likelihoods, error_rate, 2)
    uniformity_losses = -logits.log_softmax(1).mean(1) - math.log(len(Label))
    return (binary_losses + _UNIFORMITY_WEIGHT * where(is_face, 0, uniformity_losses)).mean()


def _mix_random_labels(log_likelihoods: Tensor, error_rate: float, class_count: int) -> Tensor:
    """Return the log-likelihoods of labels of which `error_rate` are uniformly random.

    An example's gradient is then weighted by the posterior probability that its label is not
    random, so a label that the model contradicts with high confidence has little effect.
    """
    if not error_rate:
        return log_likelihoods
    return ((1 - error_rate) * log_likelihoods.exp() + error_rate / class_count).log()
