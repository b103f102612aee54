"""Tracks the training inputs that a search or a proposal could have learned from. They must never reach the holdout."""

from collections.abc import Iterable

from promptward.common.records import TaggedRecord
from promptward.store import Writer, observations
from promptward.store.observations import ObservationRow


class UsedInputs(TaggedRecord):
    """The inputs that were training examples at one journal entry, apart from those of earlier records."""

    stored_kind = "UsedInputs"

    journal_seq: int
    input_ids: tuple[str, ...]


def update_used_inputs(writer: Writer, prompt_id: str, last_use_seq: int, train_ids: Iterable[str]) -> set[str]:
    """Record `train_ids` if the journal entry `last_use_seq` is new, and return all recorded ids.

    Only curation changes curated examples, so at its start they are still those that the entry could have used.
    """
    records = list(observations.iterate_observations(writer, UsedInputs, prompt_id))
    used_ids = {input_id for record in records for input_id in record.input_ids}
    if last_use_seq > max((record.journal_seq for record in records), default=0):
        record = UsedInputs(journal_seq=last_use_seq, input_ids=tuple(sorted(set(train_ids) - used_ids)))
        observations.add_observations(writer, [ObservationRow(prompt_id, record)])
        used_ids.update(record.input_ids)
    return used_ids
