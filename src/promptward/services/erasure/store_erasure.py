"""Erases one customer's content from the store. The journal records only hashes, and `verify` still passes."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from sqlalchemy import Table, delete, func, select, union, update

from promptward.datasets.traces.call_log import CallLog
from promptward.datasets.traces.records import EditTrace, RecordedCall
from promptward.errors import CustomerNotFoundError
from promptward.experiments.outbox_messages import ComparisonFinished, ComparisonRow, RowsErased, format_comparison_key
from promptward.experiments.runs.log import RunLog
from promptward.governance.evaluations import PromptEvaluationRecord, Samples
from promptward.governance.history.erasures import hash_customer, load_erasure_times
from promptward.governance.history.journal_view import JournalView
from promptward.governance.records import WORKSPACE_SUBJECT, Erasure, Event
from promptward.protocol.digests import compute_digest, format_canonical_json
from promptward.protocol.texts import compute_pseudonym
from promptward.services.erasure.erasure_log import ErasureRequest
from promptward.services.erasure.release_erasure import erase_from_releases
from promptward.store import Reader, Writer, observations, tables
from promptward.store.images import delete_unreferenced_images
from promptward.store.rows import delete_matching, select_matching

_ERASED_TABLES = (tables.calls, tables.traces, tables.observations, tables.memories, tables.experiences)
_CUSTOMER_COLUMNS = [
    table.c.customer for table in (*_ERASED_TABLES, tables.examples, tables.quotations, tables.run_rows)
]


class StoreErasureResult(NamedTuple):
    erasure: Erasure
    origins: list[str]  # the sources that the traces were imported from, which still hold them
    example_ids: Mapping[str, Collection[str]]  # the ids of the customer's inputs, by prompt id
    is_changed: bool  # False if an earlier erasure left nothing to erase


def erase_customer(writer: Writer, customer: str, person: str) -> StoreErasureResult:
    """Erase `customer`. Raise `CustomerNotFoundError`, which rolls back the transaction, if it was never stored."""
    customer_hash = hash_customer(JournalView(writer).journal_id, customer)
    result = _erase_customer_rows(writer, customer_hash, {customer, compute_pseudonym(customer)})
    if result.is_changed:
        writer.append_entry(Event.CUSTOMER_ERASED, WORKSPACE_SUBJECT, result.erasure, actor=person)
    elif similar_customer := _find_customer_ignoring_case(writer, customer):
        raise CustomerNotFoundError(
            f"Nothing is stored under {customer!r}, and there is a customer {similar_customer!r}. Nothing was erased."
        )
    elif customer_hash not in load_erasure_times(writer):
        raise CustomerNotFoundError(
            f"Nothing is stored under the customer {customer!r}. Check the spelling. Nothing was erased."
        )
    return result


def apply_erasure_requests(
    writer: Writer, requests: Collection[ErasureRequest], person: str
) -> list[StoreErasureResult]:
    """Repeat logged erasures, which identify the customer only by hash."""
    journal_id = JournalView(writer).journal_id
    names_by_hash: dict[str, set[str]] = defaultdict(set)
    for name in filter(None, writer.connection.scalars(union(*map(select, _CUSTOMER_COLUMNS))) if requests else ()):
        names_by_hash[hash_customer(journal_id, name)].add(name)
    results = []
    for request in requests:
        results.append(result := _erase_customer_rows(writer, request.customer, names_by_hash[request.customer]))
        writer.append_entry(
            Event.CUSTOMER_ERASED, WORKSPACE_SUBJECT, result.erasure.replace(requested_at=request.at), actor=person
        )
    return results


def _erase_customer_rows(writer: Writer, customer_hash: str, names: Collection[str]) -> StoreErasureResult:
    """Delete the rows stored under `names`, and every example with the same input, even another customer's."""
    connection = writer.connection
    journal = JournalView(writer)
    examples = tables.examples.c
    traces = list(map(EditTrace.model_validate_json, _iterate_contents(writer, tables.traces, names)))
    input_ids: dict[str, set[str]] = defaultdict(set)
    for record in (*traces, *map(RecordedCall.model_validate_json, _iterate_contents(writer, tables.calls, names))):
        input_ids[record.prompt_id].add(record.input_id)
    own_examples_query = select(examples.prompt_id, examples.example_id).where(examples.customer.in_(names))
    for prompt_id, example_id in connection.execute(own_examples_query):
        input_ids[prompt_id].add(example_id)
    lesson_ids = {json.loads(content)["memory_id"] for content in _iterate_contents(writer, tables.memories, names)}
    # A lesson formed from repeated experience has no customer, and takes its text from a trace's reason.
    reasons = {trace.reason for trace in traces if trace.reason}
    releases = erase_from_releases(writer, customer_hash, lesson_ids, reasons, input_ids)
    quoting_count = observations.erase_quoting_observations(writer, names)
    call_ids_query = select(tables.calls.c.call_id).where(tables.calls.c.customer.in_(names))
    CallLog(writer).mark_erased(connection.scalars(call_ids_query).all())
    counts = {
        table.name: connection.execute(delete(table).where(table.c.customer.in_(names))).rowcount
        for table in _ERASED_TABLES
    }
    counts["examples"], holdouts = _delete_examples(writer, input_ids)
    changed_runs = RunLog(writer).erase_rows(names, input_ids)
    for run, details in changed_runs:
        _send_erasure(writer, RowsErased(prompt_id=run.prompt_id, keys=tuple(filter(None, [details.mirror_key]))))
    delete_unreferenced_images(writer)
    sample_hashes: set[str] = set()
    for prompt_id in journal.list_prompt_ids():
        sample_hashes |= _erase_comparisons(
            writer, prompt_id, customer_hash, input_ids[prompt_id], releases.release_hashes
        )
    delete_matching(connection, tables.blobs.c.hash, sample_hashes)
    if is_changed := bool(
        any(counts.values()) or quoting_count or changed_runs or sample_hashes or releases.replacements
    ):
        for table in (tables.jobs, tables.requests):  # stored results have no customer column, so clear all
            connection.execute(update(table).values(result=None))
    erasure = Erasure(
        customer=customer_hash,
        counts=counts,
        holdouts=holdouts,
        samples=tuple(sorted(sample_hashes)),
        shared_lessons=releases.lesson_hashes or None,
        demos=releases.demo_ids or None,
        replaced_releases=releases.replacements or None,
    )
    return StoreErasureResult(
        erasure, sorted({trace.origin for trace in traces if trace.origin}), input_ids, is_changed
    )


def _delete_examples(writer: Writer, example_ids: Mapping[str, Collection[str]]) -> tuple[int, dict[str, list[str]]]:
    """Delete the examples. Return their count, and the hashes of the frozen ones by holdout version."""
    connection = writer.connection
    examples = tables.examples.c
    deleted_count = 0
    holdouts: dict[str, list[str]] = defaultdict(list)
    for prompt_id, ids in example_ids.items():
        prompt_filter = examples.prompt_id == prompt_id
        query = select(examples.content_hash, examples.frozen_in).where(prompt_filter)
        rows = list(select_matching(connection, query, examples.example_id, ids))
        for content_hash, frozen_in in rows:
            if frozen_in:
                holdouts[frozen_in].append(content_hash)
        deleted_count += delete_matching(connection, examples.example_id, ids, prompt_filter)
        delete_matching(connection, tables.measurements.c.example_hash, [content_hash for content_hash, _ in rows])
    return deleted_count, holdouts


def _find_customer_ignoring_case(reader: Reader, customer: str) -> str | None:
    queries = (select(column).where(func.lower(column) == customer.lower()).limit(1) for column in _CUSTOMER_COLUMNS)
    return next(filter(None, map(reader.connection.scalar, queries)), None)


def _iterate_contents(writer: Writer, table: Table, names: Collection[str]) -> Iterator[str]:
    return iter(writer.connection.scalars(select(table.c.content).where(table.c.customer.in_(names))))


def _erase_comparisons(
    writer: Writer, prompt_id: str, customer_hash: str, input_ids: Collection[str], release_hashes: Collection[str]
) -> set[str]:
    """Return the hashes of the samples that contain the customer's inputs, and queue their removal from MLflow.

    For comparisons of `release_hashes`, also queue the removal of the diff, which can contain the customer's lesson.
    """
    journal = JournalView(writer)
    journal_id = journal.journal_id
    erased_samples = journal.load_erased_sample_hashes()
    sample_hashes = set()
    sample_keys = []
    diff_keys = []

    def is_from_customer(row: ComparisonRow) -> bool:
        is_named = row.customer and hash_customer(journal_id, row.customer) == customer_hash
        return is_named or compute_digest(row.inputs) in input_ids

    for entry in writer.list_entries(Event.EVALUATED, subject=prompt_id):
        evaluation = writer.get_record(PromptEvaluationRecord, entry.record)
        if not evaluation.samples:
            continue
        key = format_comparison_key(entry.proposal_id or "", evaluation.content_hash)
        if evaluation.conditions.candidate in release_hashes or evaluation.conditions.baseline in release_hashes:
            diff_keys.append(key)
        rows = () if evaluation.samples in erased_samples else writer.get_record(Samples, evaluation.samples).rows
        if any(map(is_from_customer, rows)):
            sample_hashes.add(evaluation.samples)
            sample_keys.append(key)
    _send_erasure(writer, RowsErased(prompt_id=prompt_id, keys=tuple(sample_keys)))
    _send_erasure(writer, RowsErased(prompt_id=prompt_id, keys=tuple(diff_keys), erase_diff=True))
    return sample_hashes


def _send_erasure(writer: Writer, erasure: RowsErased) -> None:
    """Queue `erasure` for MLflow, and apply it to the comparisons that are still in the outbox."""
    if not erasure.keys:
        return
    outbox = tables.outbox.c
    blank_fields: dict[str, object] = {"rows": [], "diff": ""} if erasure.erase_diff else {"rows": []}
    queued_query = select(outbox.position, outbox.content).where(outbox.kind == ComparisonFinished.stored_kind)
    for position, content in writer.connection.execute(queued_query).all():
        if (message := json.loads(content))["key"] in erasure.keys:
            statement = update(tables.outbox).where(outbox.position == position)
            writer.connection.execute(statement.values(content=format_canonical_json(message | blank_fields)))
    writer.enqueue_message(erasure)
