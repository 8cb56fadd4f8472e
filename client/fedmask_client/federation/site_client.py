"""Assembling a deployed site's client."""

from dataclasses import replace

from fedmask.federation.privacy_mode import PrivacyMode
from fedmask_client.config import SiteConfig
from fedmask_client.federation.adapter_tasks import create_adapter_tasks
from fedmask_client.federation.aggregation import SecureClientAggregator
from fedmask_client.federation.client import Client, ClientTasks
from fedmask_client.federation.fleet import FleetParticipant
from fedmask_client.federation.hooks import SiteHooks
from fedmask_client.federation.policy import SitePolicy
from fedmask_client.federation.retry_cache import RetryCachingTasks
from fedmask_client.federation.site_full_model_tasks import SiteFullModelTasks
from fedmask_client.storage.directory import SiteDirectory


def create_site_client(
    directory: SiteDirectory, config: SiteConfig, hooks: SiteHooks, *, seed: int | None = None
) -> Client:
    """Create the client of a site that has an invite, in its `privacy.mode`."""
    name = directory.invite.site
    aggregator = SecureClientAggregator(
        name=name,
        identity_key=directory.identity_key,
        min_cohort=config.min_cohort,
        pin_peers=SitePolicy(directory, config).pin_peers,
    )
    tasks: ClientTasks
    if config.privacy.mode is PrivacyMode.DP_ADAPTER:
        tasks = RetryCachingTasks(
            create_adapter_tasks(directory, config),
            lambda: directory.revisions.get_revision().erasure_time,
        )
        aggregator = replace(aggregator, on_unmask=tasks.clear_cache)
    else:
        tasks = SiteFullModelTasks(directory, config, seed=seed)
        aggregator = replace(aggregator, allow_dropouts=False)
    return Client(
        name=name,
        aggregator=aggregator,
        tasks=tasks,
        hooks=hooks,
        intercept_request=FleetParticipant(directory, config).intercept_request,
    )
