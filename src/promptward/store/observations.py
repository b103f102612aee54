"""Erasable records outside the journal. They can contain customer data, and the gate does not depend on them."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import delete, func, insert, select

from promptward.common.records import TaggedRecord
from promptward.common.timestamps import format_timestamp, get_current_time
from promptward.protocol.digests import compute_text_digest
from promptward.store.rows import insert_new, stream_rows
from promptward.store.session import Reader, Writer
from promptward.store.tables import observations, quotations


class ObservationRow(NamedTuple):
    prompt_id: str
    record: TaggedRecord
    customer: str | None = None
    key: str | None = None  # a deduplication key; `find_observation` cannot find a row that has one


def add_observations(writer: Writer, new_observations: Iterable[ObservationRow]) -> int:
    """Insert the observations that are not yet stored, and return their number."""
    at = format_timestamp(get_current_time())
    rows = [
        {
            "hash": key or record.content_hash,
            "kind": record.stored_kind,
            "prompt_id": prompt_id,
            "customer": customer,
            "at": at,
            "content": record.to_canonical_json(),
        }
        for prompt_id, record, customer, key in new_observations
    ]
    return insert_new(writer.connection, observations, rows)


def delete_observation(writer: Writer, key: str) -> None:
    writer.connection.execute(delete(observations).where(observations.c.hash == key))


def add_quotations(writer: Writer, record: TaggedRecord, customers: Iterable[str | None]) -> None:
    """Record that `record` quotes `customers`, so that erasing any of them erases it."""
    if rows := [{"customer": customer, "hash": record.content_hash} for customer in set(customers) if customer]:
        writer.connection.execute(insert(quotations), rows)


def erase_quoting_observations(writer: Writer, customers: Collection[str]) -> int:
    """Delete the observations that quote `customers`, and return the number of quotations deleted."""
    condition = quotations.c.customer.in_(customers)
    writer.connection.execute(
        delete(observations).where(observations.c.hash.in_(select(quotations.c.hash).where(condition)))
    )
    return writer.connection.execute(delete(quotations).where(condition)).rowcount


def find_observation[R: TaggedRecord](reader: Reader, record_type: type[R], content_hash: str) -> R | None:
    """Return the observation, or None if it was erased or does not match its hash."""
    content = reader.connection.scalar(select(observations.c.content).where(observations.c.hash == content_hash))
    if not content or compute_text_digest(content) != content_hash:
        return None
    return record_type.model_validate_json(content)


def get_quoted_customers(reader: Reader, content_hash: str) -> set[str]:
    return set(reader.connection.scalars(select(quotations.c.customer).where(quotations.c.hash == content_hash)))


def count_observations(reader: Reader, record_type: type[TaggedRecord]) -> dict[str, int]:
    """Return the number of observations of `record_type`, by prompt id."""
    columns = observations.c
    query = (
        select(columns.prompt_id, func.count())
        .where(columns.kind == record_type.stored_kind)
        .group_by(columns.prompt_id)
    )
    return dict(reader.connection.execute(query).all())


def iterate_observations[R: TaggedRecord](
    reader: Reader, record_type: type[R], prompt_id: str | None = None, since: str = ""
) -> Iterator[R]:
    columns = observations.c
    query = select(columns.content).where(columns.kind == record_type.stored_kind, columns.at >= since)
    query = query if prompt_id is None else query.where(columns.prompt_id == prompt_id)
    return map(record_type.model_validate_json, stream_rows(reader.connection, query.order_by(columns.at)).scalars())
