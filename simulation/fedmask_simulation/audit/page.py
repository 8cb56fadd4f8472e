"""An audit's self-contained HTML report."""

import base64
import shlex
from collections.abc import Sequence

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from fedmask.common.schema import to_dict
from fedmask_simulation import reporting
from fedmask_simulation.audit.config import SITE_KEYS, AuditSettings
from fedmask_simulation.audit.outcomes import AuditKind
from fedmask_simulation.reporting.page import format_yaml, get_versions


def render_page(
    kind: AuditKind,
    settings: AuditSettings,
    report: object,
    png: bytes,
    *,
    errors: Sequence[str],
    warnings: Sequence[str],
) -> str:
    """Render the template of `kind` with its `report` and its figure `png`."""
    loaders = [PackageLoader(__package__, "templates"), PackageLoader(reporting.__name__, ".")]
    environment = Environment(
        loader=ChoiceLoader(loaders), autoescape=True, undefined=StrictUndefined
    )
    site = to_dict(settings.site)
    site_settings = {key: site[key] for key in SITE_KEYS}
    return environment.get_template(f"{kind}.html").render(
        kind=kind,
        mode=settings.site.privacy.mode,
        report=report,
        png=base64.b64encode(png).decode(),
        errors=errors,
        warnings=warnings,
        overrides=shlex.join(settings.overrides),
        versions=get_versions(),
        settings=format_yaml(to_dict(settings.server) | site_settings),
    )
