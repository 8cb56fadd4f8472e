"""The job of `fedmask audit`: running one audit, and writing its JSON and HTML reports."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from fedmask.common.errors import ConfigError
from fedmask.common.filesystem import write_atomic
from fedmask.common.issues import IssueCollector
from fedmask.common.logging import logger
from fedmask.common.schema import to_dict
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.face_crops import FaceCrops, load_face_crops
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.models.config import SrnetConfig
from fedmask.models.devices import resolve_device
from fedmask.models.factory import restore_network
from fedmask.models.serialization import ModelFile
from fedmask.training.acceleration import retain_freed_memory
from fedmask_server.config import ADAPTER_NEEDS_TRAINED_MODEL
from fedmask_server.federation.initialization import create_starting_model, is_trained
from fedmask_simulation.audit.config import AuditSettings
from fedmask_simulation.audit.epsilon import run_epsilon_audit
from fedmask_simulation.audit.inversion import run_inversion_audit
from fedmask_simulation.audit.membership import run_membership_audit
from fedmask_simulation.audit.outcomes import AuditKind, Check, Condition
from fedmask_simulation.audit.page import render_page


class _Report(Protocol):
    @property
    def checks(self) -> list[Check]: ...


_AUDITS: dict[AuditKind, Callable[[AuditSettings, ModelFile, FaceCrops], tuple[_Report, bytes]]] = {
    AuditKind.MEMBERSHIP: run_membership_audit,
    AuditKind.INVERSION: run_inversion_audit,
    AuditKind.EPSILON: run_epsilon_audit,
}
_WEAK_ATTACK_REMEDIES = {
    AuditKind.MEMBERSHIP: "raise membership.runs or, in dp_adapter mode, lower privacy.epsilon",
    AuditKind.INVERSION: "raise inversion.iterations or inversion.min_faces",
    AuditKind.EPSILON: "raise canaries.count or, in dp_adapter mode, lower privacy.epsilon",
}
_UNSEEN_DATA_WARNING = (
    "the results hold only if the starting model was not trained on DATA, and the shipped one was "
    "trained on public mask datasets; use your own images, or pass start=FILE"
)


def run_audit_job(
    kind: AuditKind,
    settings: AuditSettings,
    images: Sequence[AnnotatedImage],
    output_directory: Path,
    issues: IssueCollector,
) -> dict[str, Any]:
    """Write `{kind}.json` and `{kind}.html`, and return the content of the former.

    Each check with an unexpected outcome is added to `issues` as an error.
    """
    resolve_device(settings.site.device)
    start = _load_starting_model(kind, settings)
    output_directory.mkdir(parents=True, exist_ok=True)
    # The malicious server of the other audits sends random weights, which have seen no data.
    needs_warning = (
        kind is AuditKind.MEMBERSHIP and not settings.server.start and is_trained(start.state)
    )
    warnings = [_UNSEEN_DATA_WARNING] if needs_warning else []
    for warning in warnings:
        issues.add_warning(warning)
    faces = load_face_crops(images, issues)
    retain_freed_memory()
    report, png = _AUDITS[kind](settings, start, faces)

    errors = [_format_error(kind, check) for check in report.checks if check.is_unexpected]
    page_path = output_directory / f"{kind}.html"
    has_faces = kind is AuditKind.INVERSION
    page = render_page(kind, settings, report, png, errors=errors, warnings=warnings)
    write_atomic(page_path, page, private=has_faces)
    if has_faces:
        logger.warning("%s contains faces from DATA, so only you can read it", page_path)
    summary = {
        "audit": kind,
        "mode": settings.site.privacy.mode,
        **to_dict(report),
        "ok": not errors,
        "report": str(page_path),
    }
    write_atomic(output_directory / f"{kind}.json", json.dumps(summary, indent=2) + "\n")
    for error in errors:
        issues.add_error(error)
    return summary


def _load_starting_model(kind: AuditKind, settings: AuditSettings) -> ModelFile:
    start = create_starting_model(settings.server)
    if not isinstance(start.config, SrnetConfig):
        raise ConfigError(f"start={settings.server.start}: a site trains only an SRNet classifier")
    restore_network(start.config, start.state)  # A damaged file fails here, before any run.
    trains_adapter = settings.site.privacy.mode is PrivacyMode.DP_ADAPTER
    if kind is AuditKind.MEMBERSHIP and trains_adapter and not is_trained(start.state):
        raise ConfigError(*ADAPTER_NEEDS_TRAINED_MODEL)
    return start


def _format_error(kind: AuditKind, check: Check) -> str:
    match check.condition:
        case Condition.DEPLOYED:
            return (
                "the site's releases reveal more than the accountant's epsilon allows; "
                "do not join a federation with this installation, and report the defect"
            )
        case Condition.NO_NOISE:
            return (
                "the no_noise control passed but must fail, so this attack is too weak to support "
                f"a conclusion; {_WEAK_ATTACK_REMEDIES[kind]}"
            )
        case Condition.SHUFFLED:
            return (
                "the shuffled control failed but must pass, so this audit may report false leaks; "
                "repeat it with another seed"
            )
