"""Tombstones of deleted examples, so that curation does not restore one, and none returns in the holdout."""

from promptward.common.records import TaggedRecord
from promptward.store import Reader, observations


class DeletedExample(TaggedRecord):
    stored_kind = "DeletedExample"

    prompt_id: str
    example_id: str
    trace_ids: tuple[str, ...]  # the evidence that existed when it was deleted


def load_deleted_examples(reader: Reader, prompt_id: str) -> list[DeletedExample]:
    return list(observations.iterate_observations(reader, DeletedExample, prompt_id))
