"""Choosing one camera's classifier with the gate. It is pure, so the simulator can use it too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fedmask.common.arrays import FloatArray, IntArray
from fedmask.federation.evaluation import compute_face_weights
from fedmask.vision.labels import UNLABELED
from fedmask_client.models.gate import (
    GateDecision,
    Verdict,
    compare_models,
    has_enough_labels,
)
from fedmask_client.storage.live_model import SHIPPED_MODEL, LiveModel, Selection


@dataclass(frozen=True)
class CameraEvidence:
    """The n held-out and unlabeled faces of one camera.

    Attributes:
        labels: (n,) labels, or `UNLABELED`.
        groups: (n,) IDs of the faces' tracks or images.
        predict_probabilities: Returns a model's (n, 3) class probabilities for the faces.
    """

    labels: IntArray
    groups: IntArray
    predict_probabilities: Callable[[LiveModel], FloatArray]

    @property
    def has_enough_labels(self) -> bool:
        """Whether the gate decides by the labels."""
        return has_enough_labels(self.labels, self.groups)

    def compare_models(self, *, baseline: LiveModel, candidate: LiveModel) -> GateDecision:
        """Apply the gate to two models."""
        return compare_models(
            baseline=self.predict_probabilities(baseline),
            candidate=self.predict_probabilities(candidate),
            labels=self.labels,
            groups=self.groups,
        )

    def measure_accuracy(self, selection: Selection) -> Selection:
        """Return `selection` with its model's accuracy, in which every group weighs the same."""
        is_labeled = self.labels != UNLABELED
        predicted = self.predict_probabilities(selection.model).argmax(1)
        weights = compute_face_weights(self.groups[is_labeled])
        is_correct = (predicted == self.labels)[is_labeled]
        return replace(
            selection,
            face_count=len(weights),
            group_count=round(weights.sum()),
            accuracy=float(weights[is_correct].sum() / weights.sum()) if len(weights) else None,
        )


def choose_model(
    selection: Selection, candidates: Sequence[LiveModel], evidence: CameraEvidence
) -> Selection:
    """Check the selected model against `evidence` again, and then try each candidate in order.

    A candidate must pass the gate against the selected model and against the anchor. The anchor
    moves only when labels prove a model better, so tolerated losses do not add up.
    """
    selection = _move_anchor(_revert_if_harmful(selection, evidence), evidence)
    for candidate in candidates:
        if candidate != selection.model:
            selection = _move_anchor(_try_candidate(selection, candidate, evidence), evidence)
    return selection


def adopt_model(
    selection: Selection,
    imported_choice: LiveModel,
    candidates: Sequence[LiveModel],
    evidence: CameraEvidence,
) -> Selection:
    """Choose for a camera with too few labels, given the model selected on `add-data`'s faces.

    Those may not resemble the camera's, so its own crops can reject `imported_choice`. Of the
    other `candidates`, only the published model that it was tuned from is considered.
    """
    decision = evidence.compare_models(baseline=selection.model, candidate=imported_choice)
    if decision.verdict is Verdict.NO_EVIDENCE:
        return replace(
            selection, model=imported_choice, reason="selected on the faces from add-data"
        )
    bases = [
        model
        for model in candidates
        if not model.is_tuned and model.version == imported_choice.version
    ]
    return choose_model(selection, [*bases, imported_choice], evidence)


def _revert_if_harmful(selection: Selection, evidence: CameraEvidence) -> Selection:
    decision = evidence.compare_models(baseline=selection.anchor, candidate=selection.model)
    if decision.is_harmful:
        reason = _describe_decision(selection.model, selection.anchor, decision)
        selection = replace(selection, model=selection.anchor, reason=reason)
    # Labels proved the anchor, so only labels can disprove it.
    decision = evidence.compare_models(baseline=selection.model, candidate=SHIPPED_MODEL)
    if decision.verdict is Verdict.BETTER:
        reason = _describe_decision(SHIPPED_MODEL, selection.model, decision)
        selection = replace(selection, model=SHIPPED_MODEL, anchor=SHIPPED_MODEL, reason=reason)
    return selection


def _move_anchor(selection: Selection, evidence: CameraEvidence) -> Selection:
    decision = evidence.compare_models(baseline=selection.anchor, candidate=selection.model)
    if decision.verdict is Verdict.BETTER:
        return replace(selection, anchor=selection.model)
    return selection


def _try_candidate(
    selection: Selection, candidate: LiveModel, evidence: CameraEvidence
) -> Selection:
    for baseline in (selection.anchor, selection.model):
        decision = evidence.compare_models(baseline=baseline, candidate=candidate)
        if not decision.is_accepted:
            return _keep_model(selection, candidate, baseline, decision)
    # A tuned model overfits easily, and has not passed the server's gates, so a tie is too little.
    if candidate.is_tuned and decision.measured_gain <= 0:
        return selection
    reason = _describe_decision(candidate, selection.model, decision)
    return replace(selection, model=candidate, reason=reason)


def _keep_model(
    selection: Selection, candidate: LiveModel, baseline: LiveModel, decision: GateDecision
) -> Selection:
    """Record the rejection as the reason, unless the selected model is as recent as `candidate`."""
    if selection.model != SHIPPED_MODEL and selection.model.version == candidate.version:
        return selection
    return replace(selection, reason=_describe_decision(candidate, baseline, decision))


def _describe_decision(candidate: LiveModel, baseline: LiveModel, decision: GateDecision) -> str:
    return decision.verdict.format(candidate=f"'{candidate.name}'", baseline=f"'{baseline.name}'")
