"""The model versions in a server directory."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fedmask.common.arrays import StateDict
from fedmask.common.errors import ConfigError, ModelError, StorageError
from fedmask.common.filesystem import write_atomic
from fedmask.common.logging import logger
from fedmask.federation.checkpoint import is_abandoned
from fedmask.models.serialization import ModelFile, compute_state_digest
from fedmask_server.federation.state import ServerState
from fedmask_server.storage.audit_log import AuditEventKind
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.history import VersionDigest
from fedmask_server.storage.model_files import ModelFileStore
from fedmask_server.storage.rounds import Head
from fedmask_server.storage.versions import STARTING_VERSION, Rollback, VersionRecord

_MAX_LISTED_VERSIONS = 20


class StoredState(NamedTuple):
    """A server state, and the head's generation in which it was current."""

    state: ServerState
    generation: int


class ModelRegistry:
    """Stores each round's model and strategy state under the round's number.

    The files are made durable first, and take effect when a database row has their digests. A file
    that does not match its row is never used. Files are written under the database's write lock,
    which orders rounds, rollbacks and recoveries.
    """

    def __init__(self, directory: ServerDirectory) -> None:
        self._directory = directory
        self._database = directory.database
        self._files = ModelFileStore(directory.path)
        self._history = directory.history
        self._rounds = directory.rounds
        self._versions = directory.versions

    def initialize(self, create_model: Callable[[], ModelFile]) -> ModelFile:
        """Return the starting model. Until a round is complete, `create_model` replaces it.

        If its file is damaged and `create_model` gives other weights, the oldest intact version
        takes its role.
        """
        if self._rounds.get_last_round() is None:
            model = create_model()
            with self._database.open_transaction():
                self._save_version(STARTING_VERSION, model, {})
        with self._database.open_transaction():
            starting_model = self._load_or_repair(STARTING_VERSION)
        return starting_model or self._replace_starting_model(create_model)

    def list_versions(self) -> list[int]:
        """Return the published versions that are still stored, in ascending order."""
        return self._versions.list_versions()

    def load_version(self, version: int) -> ModelFile:
        """Load one of `list_versions`, or raise `ModelError` if its file is damaged."""
        if model := self._load_model(version):
            return model
        raise ModelError(
            self._describe_damage(version), "choose another version, or copy the file from a backup"
        )

    def load_state(self) -> StoredState:
        """Load the current state, and refresh the copy of the published model.

        A damaged file is replaced by the last intact one, which is logged and audited.

        Raises:
            StorageError: No version is intact.
        """
        with self._database.open_transaction():
            published = self._load_published_model()
            candidate, strategy_state = self._load_candidate(published)
            head = self._rounds.get_head()
            state = replace(
                ServerState.from_model(published),
                candidate=candidate,
                strategy_state=strategy_state,
                version=head.version,
                last_round=self._rounds.get_last_round(),
            )
        self._copy_published_model()
        return StoredState(state, head.generation)

    def commit_round(self, state: ServerState, generation: int, provenance: dict[str, Any]) -> bool:
        """Store a round's result. Return False if `generation` has ended, or rounds are on hold."""
        record = state.last_round
        assert record is not None
        with self._database.open_transaction():
            if self._rounds.get_head().generation != generation or self._history.get_hold():
                return False
            model = ModelFile(state.model_config, state.candidate, provenance)
            self._save_version(
                record.round_number, model, state.strategy_state, is_published=record.is_published
            )
            self._rounds.add_round(record)
            self._rounds.set_head(Head(state.version, record.round_number, generation))
            if record.is_published:
                self._history.set_missing_versions([])
            self._directory.audit_log.add_event(
                AuditEventKind.ROUND, f"{record.round_number}: {record.format_summary()}"
            )
        self._copy_published_model()
        return True

    def roll_back(self, version: int) -> None:
        """Publish an earlier version, and continue training from it with its strategy state."""
        with self._database.open_transaction():
            versions = self.list_versions()
            if version not in versions:
                latest = ", ".join(map(str, versions[-_MAX_LISTED_VERSIONS:])) or "none yet"
                raise ConfigError(f"there is no version {version}", f"the latest are: {latest}")
            self.load_version(version)  # It raises if the file is damaged.
            last_round = self._rounds.get_last_round_number()
            self._versions.add_rollback(Rollback.create(last_round=last_round, version=version))
            self._history.set_missing_versions([])
            self._move_head(version)
            self._directory.audit_log.add_event(AuditEventKind.ROLLBACK, f"to version {version}")
        self._copy_published_model()

    def advance_to(self, targets: Sequence[VersionDigest]) -> None:
        """Leave an abandoned head, and publish the newest of `targets` that is stored and valid.

        The server then asks its sites for those that are newer still.
        """
        with self._database.open_transaction():
            abandoned_rounds = self._versions.list_abandoned_rounds()
            head = self._rounds.get_head()
            if any(is_abandoned(n, abandoned_rounds) for n in (head.version, head.candidate_round)):
                self._fall_back(max_version=head.version)
            valid_targets = [
                target
                for target in sorted({*self._history.list_missing_versions(), *targets})
                if not is_abandoned(target.version, abandoned_rounds)
            ]
            for target in self._select_newer(valid_targets):
                model = self._load_model(target.version)
                if model and compute_state_digest(model.state) == target.weights_sha256:
                    self._move_head(target.version)
            self._history.set_missing_versions(self._select_newer(valid_targets))

    def recover_version(self, weights: StateDict, site_name: str) -> bool:
        """Publish a site's `weights` if they are a missing version, and return whether so."""
        digest = compute_state_digest(weights)
        with self._database.open_transaction():
            missing_versions = self._history.list_missing_versions()
            matches = [item for item in missing_versions if item.weights_sha256 == digest]
            if not matches:
                return False
            missing = matches[-1]
            config = self._load_published_model().config
            provenance = {"data": "the sites' own faces", "federation": {"rounds": missing.version}}
            self._save_version(missing.version, ModelFile(config, weights, provenance), {})
            self._move_head(missing.version)
            self._history.set_missing_versions(self._select_newer(missing_versions))
            detail = f"version {missing.version}, from {site_name}"
            self._directory.audit_log.add_event(AuditEventKind.RECOVER, detail)
        logger.info("Recovered %s", detail)
        self._copy_published_model()
        return True

    def _select_newer(self, versions: Sequence[VersionDigest]) -> list[VersionDigest]:
        head_version = self._rounds.get_head().version
        return [item for item in versions if item.version > head_version]

    def _load_published_model(self) -> ModelFile:
        version = self._rounds.get_head().version
        if model := self._load_or_repair(version):
            return model
        lost = VersionDigest(version, self._get_record(version).weights_sha256)
        self._history.set_missing_versions([lost, *self._history.list_missing_versions()])
        model = self._fall_back(max_version=version)
        fallback_version = self._rounds.get_head().version
        self._report_damage(version, f"version {fallback_version} is published instead")
        return model

    def _load_candidate(self, published: ModelFile) -> tuple[StateDict, StateDict]:
        """Return the weights that training continues from, and their strategy state."""
        head = self._rounds.get_head()
        number = head.candidate_round
        candidate = published if number == head.version else self._load_model(number)
        if candidate is None:
            self._report_damage(number, f"training continues from version {head.version}")
            self._move_head(head.version)
            return self._load_candidate(published)
        record = self._get_record(number)
        strategy_state = self._files.load_strategy_state(record)
        if strategy_state is None:
            strategy_state = {}
            rewritten = self._files.save_files(number, candidate, {}, is_published=False)
            self._versions.save_record(
                rewritten._replace(is_published=record.is_published, stored_time=record.stored_time)
            )
            self._add_damage_event(f"the momentum of round {number} is damaged; it is reset")
        return candidate.state, strategy_state

    def _load_or_repair(self, version: int) -> ModelFile | None:
        """Load `version`. If its file is damaged, try the copy in `model.safetensors`."""
        record = self._versions.find_record(version)
        if record is None:
            return None
        if model := self._files.load_model(record):
            return model
        copy_path = self._directory.model_path
        if model := self._files.load_model(record, copy_path):
            write_atomic(self._files.get_model_path(version), copy_path.read_bytes())
            self._report_damage(version, f"it is repaired from {copy_path.name}")
        return model

    def _replace_starting_model(self, create_model: Callable[[], ModelFile]) -> ModelFile:
        record = self._get_record(STARTING_VERSION)
        try:
            model = create_model()
        except ModelError:  # The file that `start` names is not needed after the first round.
            model = None
        if model and compute_state_digest(model.state) == record.weights_sha256:
            with self._database.open_transaction():
                self._save_version(STARTING_VERSION, model, {})
                self._report_damage(STARTING_VERSION, "it is repaired from `start`")
            return model
        for version in self.list_versions():
            if model := self._load_model(version):
                self._report_damage(STARTING_VERSION, f"the gates use version {version} instead")
                return model
        raise self._create_no_version_error()

    def _fall_back(self, *, max_version: int) -> ModelFile:
        """Move the head to the latest intact version up to `max_version` that is not abandoned."""
        abandoned_rounds = self._versions.list_abandoned_rounds()
        for version in reversed(self.list_versions()):
            is_eligible = version <= max_version and not is_abandoned(version, abandoned_rounds)
            if is_eligible and (model := self._load_model(version)):
                self._move_head(version)
                return model
        raise self._create_no_version_error()

    def _move_head(self, version: int) -> None:
        self._rounds.set_head(Head(version, version, self._rounds.get_head().generation + 1))

    def _save_version(
        self, number: int, model: ModelFile, strategy_state: StateDict, *, is_published: bool = True
    ) -> None:
        record = self._files.save_files(number, model, strategy_state, is_published=is_published)
        self._versions.save_record(record)

    def _get_record(self, number: int) -> VersionRecord:
        record = self._versions.find_record(number)
        assert record is not None, "retention keeps the head and the starting version"
        return record

    def _load_model(self, number: int) -> ModelFile | None:
        record = self._versions.find_record(number)
        return self._files.load_model(record) if record else None

    def _copy_published_model(self) -> None:
        """Update `model.safetensors`, under the write lock so that the head cannot change."""
        with self._database.open_transaction():
            version = self._rounds.get_head().version
            if self._load_or_repair(version):
                source_path = self._files.get_model_path(version)
                write_atomic(self._directory.model_path, source_path.read_bytes())

    def _describe_damage(self, number: int) -> str:
        return f"{self._files.get_model_path(number)}: is missing, or does not match its SHA-256"

    def _report_damage(self, number: int, outcome: str) -> None:
        self._add_damage_event(f"{self._describe_damage(number)}; {outcome}")

    def _add_damage_event(self, detail: str) -> None:
        logger.warning("%s", detail)
        self._directory.audit_log.add_event(AuditEventKind.DAMAGE, detail)

    def _create_no_version_error(self) -> StorageError:
        return StorageError(
            f"{self._files.get_model_path(STARTING_VERSION).parent}: no usable version is intact",
            "restore the directory from a backup",
        )
