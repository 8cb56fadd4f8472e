"""The stored rounds, with what rollbacks and retention have done to them."""

from collections.abc import Iterator
from itertools import takewhile

from fedmask.evaluation.intervals import Interval
from fedmask.federation.checkpoint import is_abandoned
from fedmask_server.dashboard.responses import AccuracyPoint, RoundRow
from fedmask_server.federation.round_record import RoundRecord
from fedmask_server.storage.directory import ServerDirectory

_RECORDS_PER_QUERY = 50


def iterate_round_rows(
    directory: ServerDirectory, *, before: int | None = None, site_search: str = ""
) -> Iterator[RoundRow]:
    """Yield the rounds, newest first.

    Args:
        directory: The server's state.
        before: If set, only rounds with a lower number are yielded.
        site_search: If set, only rounds whose model this site trained. It is a site's name, or
            else a part of names in any case.
    """
    current_version = directory.rounds.get_head().version
    restorable_versions = set(directory.versions.list_versions()) - {current_version}
    abandoned_rounds = directory.versions.list_abandoned_rounds()
    matching_names = _find_site_names(directory, site_search)
    for record, included in _iterate_with_included_rounds(_iterate_records(directory, before)):
        trained_by = {name for part in (record, *included) for name in part.participants}
        if site_search and trained_by.isdisjoint(matching_names):
            continue
        yield RoundRow(
            record=record,
            is_current=record.round_number == current_version,
            is_abandoned=is_abandoned(record.round_number, abandoned_rounds),
            can_restore=record.round_number in restorable_versions,
            included_rounds=sorted(part.round_number for part in included),
            trained_by=sorted(trained_by),
        )


def list_accuracy_points(directory: ServerDirectory, max_rounds: int) -> list[AccuracyPoint]:
    """Return those of the latest `max_rounds` rounds that the sites evaluated, oldest first."""
    abandoned_rounds = directory.versions.list_abandoned_rounds()
    return [
        AccuracyPoint(
            round_number=record.round_number,
            accuracy=record.accuracy,
            interval=record.accuracy_interval or Interval(record.accuracy, record.accuracy),
            published_accuracy=record.published_accuracy,
            is_published=record.is_published,
            is_abandoned=is_abandoned(record.round_number, abandoned_rounds),
        )
        for record in directory.rounds.list_rounds(max_rounds)
        if record.accuracy is not None
    ]


def _find_site_names(directory: ServerDirectory, search: str) -> set[str]:
    names = {site.name for site in directory.sites.list_sites()}
    if search in names:
        return {search}
    return {name for name in names if search.casefold() in name.casefold()}


def _iterate_records(directory: ServerDirectory, before: int | None) -> Iterator[RoundRecord]:
    while records := directory.rounds.list_rounds(_RECORDS_PER_QUERY, before=before):
        yield from reversed(records)
        before = records[0].round_number


def _iterate_with_included_rounds(
    records: Iterator[RoundRecord],
) -> Iterator[tuple[RoundRecord, list[RoundRecord]]]:
    """Pair each record, newest first, with the unpublished rounds that its version includes."""
    record = next(records, None)
    while record is not None:
        if not record.is_published:
            yield record, []
            record = next(records, None)
            continue
        # Each round of a chain started from the weights with which the next older one ended.
        chain = [record]
        while (
            (record := next(records, None))
            and not record.is_published
            and record.after_sha256 == chain[-1].before_sha256
        ):
            chain.append(record)
        yield chain[0], _list_included_rounds(chain)
        yield from ((unpublished, []) for unpublished in chain[1:])


def _list_included_rounds(chain: list[RoundRecord]) -> list[RoundRecord]:
    """A chain starts from a published model. A round that went back to it discarded the older."""
    published_sha256 = chain[-1].before_sha256
    return list(takewhile(lambda record: record.after_sha256 != published_sha256, chain[1:]))
