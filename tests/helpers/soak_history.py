"""The soak's own record of a deployment's history, against which it checks that nothing is lost."""

from fedmask.models.serialization import ModelFile, compute_state_digest
from fedmask_client.privacy.accountant import compute_epsilon
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.splits import DataSplit
from fedmask_server.federation.round_record import RoundRecord
from fedmask_server.storage.model_registry import ModelRegistry
from tests.helpers.deployment import Deployment


class HistoryChecker:
    """Observes a deployment in which every round is published. A check raises `AssertionError`.

    Attributes:
        records: All rounds so far, including those whose records a restore has removed.
        site_versions: The model version that each site holds, by name.
        recovered_version: The latest version at a site when the server was restored.
    """

    def __init__(self, deployment: Deployment) -> None:
        self.records: list[RoundRecord] = []
        self.site_versions = {site.path.name: 0 for site in deployment.sites}
        self.recovered_version: int | None = None
        self._server, self._sites = deployment
        self._missing_numbers: set[int] = set()
        self._model_mtimes: dict[str, int] = {}
        self._last_allowed_rounds: dict[str, int] = {}

    def has_round(self, round_number: int) -> bool:
        """Return whether `check_progress` has seen that round."""
        return len(self.records) >= round_number

    def check_progress(self) -> None:
        """Record new rounds and site models, and assert that no earlier one is lost or changed."""
        # Sites are read first, because a round is committed before its model is sent.
        new_models = self._load_changed_models()
        stored_records = self._server.rounds.list_rounds()
        expected = [item for item in self.records if item.round_number not in self._missing_numbers]
        assert stored_records[: len(expected)] == expected, "a completed round was lost or changed"
        self.records += stored_records[len(expected) :]
        for name, model in new_models.items():
            self._check_site_model(name, model)

    def check_site_models(self) -> None:
        """Check only the sites, for the time in which a restored server recovers its history."""
        for name, model in self._load_changed_models().items():
            self._check_site_model(name, model)

    def record_revocation(self, site_name: str) -> None:
        """Expect a disconnected site in no round after the one that is under way."""
        self._last_allowed_rounds[site_name] = self._server.rounds.get_last_round_number() + 1

    def record_restore(self, backup_round: int) -> None:
        """Accept missing records after `backup_round`, and note the sites' latest version.

        A round that was committed just before the server's kill may have reached no site.
        """
        stored_numbers = {record.round_number for record in self._server.rounds.list_rounds()}
        self.recovered_version = max(self.site_versions.values())
        assert self.recovered_version >= len(self.records) - 1
        del self.records[max(stored_numbers) :]
        self._missing_numbers = set(range(backup_round + 1, len(self.records))) - stored_numbers

    def check_final_state(self, max_version_count: int) -> None:
        """Check the hash chain, the stored models, the revocations and the privacy ledgers."""
        self._check_hash_chain()
        self._check_stored_versions(max_version_count)
        for name, last_allowed_round in self._last_allowed_rounds.items():
            assert name not in self._server.sites.get_public_keys(), f"{name} is enrolled again"
            assert self.site_versions[name] <= last_allowed_round, f"{name} got a later model"
            for record in self.records[last_allowed_round:]:
                assert name not in record.participants, f"{name} is in round {record.round_number}"
        for site in self._sites:
            self._check_ledger(site)

    def _load_changed_models(self) -> dict[str, ModelFile]:
        models = {}
        for site in self._sites:
            if not site.model_path.exists():
                continue
            mtime = site.model_path.stat().st_mtime_ns
            if mtime != self._model_mtimes.get(site.path.name):
                self._model_mtimes[site.path.name] = mtime
                models[site.path.name] = ModelFile.load(site.model_path)
        return models

    def _check_site_model(self, name: str, model: ModelFile) -> None:
        version = model.provenance["version"]
        previous_version = self.site_versions[name]
        assert version >= previous_version, f"{name}: version {version} after {previous_version}"
        if version > 0:
            digest = compute_state_digest(model.state)
            assert digest == self._get_digest(version), f"{name}: version {version} differs"
        self.site_versions[name] = version

    def _check_hash_chain(self) -> None:
        numbers = [record.round_number for record in self.records]
        assert numbers == list(range(1, len(numbers) + 1)), f"round numbers: {numbers}"
        for number, record in enumerate(self.records, 1):
            start_versions = [number - 1]
            if number - 2 == self.recovered_version:  # No site had the previous round's model.
                start_versions.append(number - 2)
            start_digests = map(self._get_digest, start_versions)
            assert record.before_sha256 in start_digests, f"round {number} has another start"
        assert len({record.after_sha256 for record in self.records}) == len(self.records)

    def _check_stored_versions(self, max_version_count: int) -> None:
        registry = ModelRegistry(self._server)
        versions = registry.list_versions()
        assert {0, len(self.records)} <= set(versions)
        assert len(versions) <= max_version_count, f"stored versions: {versions}"
        model_paths = sorted((self._server.path / "models").glob("*.safetensors"))
        assert [int(path.stem) for path in model_paths] == versions
        for version in versions:
            digest = compute_state_digest(registry.load_version(version).state)
            assert digest == self._get_digest(version), f"the file of version {version} differs"

    def _check_ledger(self, site: SiteDirectory) -> None:
        """Assert that no fault has cost the ledger a charge, or has exceeded the site's budget."""
        name = site.path.name
        completed_steps = sum(
            record.step_count
            for record in self.records
            if name in record.participants and name not in record.dropouts
        )
        generation = site.ledger.get_current_generation()
        assert generation is not None, f"{name} has never trained"
        charges = {split: site.ledger.list_charges(generation, split) for split in DataSplit}
        assert sum(charge.steps for charge in charges[DataSplit.TRAINING]) >= completed_steps
        privacy = site.load_config().privacy
        epsilon = max(compute_epsilon(items, delta=privacy.delta) for items in charges.values())
        assert 0 < epsilon <= privacy.budget, f"{name} has spent epsilon {epsilon}"

    def _get_digest(self, version: int) -> str:
        if version == 0:
            return self.records[0].before_sha256
        return self.records[version - 1].after_sha256
