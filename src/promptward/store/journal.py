"""Journal entries. Each includes the hashes of its record and its predecessor, so any modification is detectable."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from promptward.protocol.digests import compute_digest


class JournalHead(NamedTuple):
    seq: int
    hash: str


EMPTY_HEAD = JournalHead(0, "0" * 64)


class JournalEntry(NamedTuple):
    seq: int
    at: str
    actor: str
    event: str
    subject: str
    proposal_id: str | None
    environment: str | None  # None if the entry applies to every environment
    record: str
    previous: str
    hash: str

    def compute_hash(self) -> str:
        return compute_digest(self[:-1])


class EntryIndex(NamedTuple):
    """One subject's entries. It is immutable, so that transactions and threads can share it."""

    size: int
    last: JournalEntry | None
    by_event: Mapping[str, Sequence[JournalEntry]]
    by_proposal: Mapping[str | None, Sequence[JournalEntry]]

    def extend(self, entries: Sequence[JournalEntry]) -> EntryIndex:
        by_event = _extend_groups(self.by_event, entries, attrgetter("event"))
        by_proposal = _extend_groups(self.by_proposal, entries, attrgetter("proposal_id"))
        return EntryIndex(self.size + len(entries), entries[-1], by_event, by_proposal)

    def select(self, events: Collection[str], proposal_id: str | None) -> list[JournalEntry]:
        """Return the entries of `events`, oldest first."""
        if proposal_id is None:
            return sorted(
                chain.from_iterable(self.by_event.get(event, ()) for event in set(events)), key=attrgetter("seq")
            )
        return [entry for entry in self.by_proposal.get(proposal_id, ()) if entry.event in events]


EMPTY_INDEX = EntryIndex(0, None, {}, {})


def _extend_groups[K](
    groups: Mapping[K, Sequence[JournalEntry]], entries: Iterable[JournalEntry], get_key: Callable[[JournalEntry], K]
) -> dict[K, Sequence[JournalEntry]]:
    additions = defaultdict[K, list[JournalEntry]](list)
    for entry in entries:
        additions[get_key(entry)].append(entry)
    return {**groups, **{key: [*groups.get(key, ()), *added] for key, added in additions.items()}}


def find_chain_errors(entries: Iterable[JournalEntry], head: JournalHead) -> Iterator[str]:
    last = EMPTY_HEAD
    for entry in entries:
        if entry.seq != last.seq + 1:
            yield f"journal entry {last.seq + 1} is missing"
        elif entry.previous != last.hash:
            yield f"journal entry {entry.seq} does not follow from entry {last.seq}"
        if entry.hash != entry.compute_hash():
            yield f"journal entry {entry.seq} was altered"
        last = JournalHead(entry.seq, entry.hash)
    if last != head:
        yield f"the journal should end at {head.seq} ({head.hash[:12]}), and ends at {last.seq} ({last.hash[:12]})"
