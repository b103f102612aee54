"""The current schema. A change here needs a migration, and REVISION set to it."""

from sqlalchemy import Boolean, Column, Dialect, Float, Index, Integer, MetaData, String, Table, Text, TypeDecorator

from promptward.protocol.digests import compute_text_digest

REVISION = "0002"
metadata = MetaData()
_MAX_KEY_LENGTH = 250


class _IndexedText(TypeDecorator[str]):
    """Indexed text, sorted in byte order. A value that PostgreSQL cannot index is stored as its hash."""

    impl = String  # the migrations set the collation
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return compute_text_digest(value) if value and (len(value) > _MAX_KEY_LENGTH or "\0" in value) else value


# One row. A writer locks it.
head = Table(
    "journal_head",
    metadata,
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("hash", _IndexedText, nullable=False),
)

journal = Table(
    "journal",
    metadata,
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("at", _IndexedText, nullable=False),
    Column("actor", Text, nullable=False),
    Column("event", _IndexedText, nullable=False),
    Column("subject", _IndexedText, nullable=False),
    Column("proposal_id", _IndexedText),
    Column("environment", _IndexedText),
    Column("record", _IndexedText, nullable=False),
    Column("previous", _IndexedText, nullable=False),
    Column("hash", _IndexedText, nullable=False),
    Index("journal_by_subject", "subject", "seq"),
    Index("journal_by_event", "event", "seq"),
    Index("journal_by_proposal", "proposal_id"),
)

blobs = Table(
    "blobs",
    metadata,
    Column("hash", _IndexedText, primary_key=True),
    Column("content", Text, nullable=False),
)

examples = Table(
    "examples",
    metadata,
    Column("prompt_id", _IndexedText, primary_key=True),
    Column("example_id", _IndexedText, primary_key=True),
    Column("content_hash", _IndexedText, nullable=False),
    Column("group_key", _IndexedText, nullable=False),
    Column("near_key", _IndexedText, nullable=False),  # the near-duplicate cluster; has a suffix in the holdout
    Column("split", _IndexedText, nullable=False),
    Column("frozen_in", _IndexedText),
    Column("customer", _IndexedText),
    Column("content", Text, nullable=False),
    Index("examples_by_split", "prompt_id", "split", "content_hash"),
    Index("examples_by_split_and_id", "prompt_id", "split", "example_id", "near_key"),
)

calls = Table(
    "calls",
    metadata,
    Column("call_id", _IndexedText, primary_key=True),
    Column("prompt_id", _IndexedText, nullable=False),
    Column("version", _IndexedText, nullable=False),
    Column("at", _IndexedText, nullable=False),
    Column("customer", _IndexedText),
    Column("environment", _IndexedText, nullable=False),
    Column("canary", _IndexedText),  # the canary that was running, and its percentage
    Column("unit", _IndexedText),  # calls that share it are not independent
    Column("failed", Boolean, nullable=False),
    Column("by_hand", Boolean, nullable=False),
    Column("restricted", Boolean, nullable=False),
    Column("drawn", Integer),  # its position in the prompt's random sample
    Column("content", Text, nullable=False),
    Index("calls_by_time", "prompt_id", "at"),
    Index("calls_by_draw", "prompt_id", "drawn", "by_hand", "restricted", "environment", "call_id"),
    Index("calls_by_version", "prompt_id", "environment", "version", "unit", "at", "canary", "failed", "by_hand"),
    Index("calls_by_customer", "customer"),
)

traces = Table(
    "traces",
    metadata,
    Column("trace_id", _IndexedText, primary_key=True),
    Column("prompt_id", _IndexedText, nullable=False),
    Column("call_id", _IndexedText),
    Column("input_id", _IndexedText, nullable=False),
    Column("at", _IndexedText, nullable=False),
    Column("customer", _IndexedText),
    Column("reaction", _IndexedText),
    Column("sampled", Boolean, nullable=False),
    Column("restricted", Boolean, nullable=False),
    Column("explained", Boolean, nullable=False),  # a named person gave a reason
    Column("content", Text, nullable=False),
    Index("traces_explained", "explained", "at"),
    Index("traces_by_input", "prompt_id", "input_id", "at"),
    Index("traces_by_time", "prompt_id", "at"),
    Index("traces_by_call", "call_id"),
)

# Tombstones, so that a correction that arrives after `forget` is dropped and not deferred.
erased_calls = Table("erased_calls", metadata, Column("call_id", _IndexedText, primary_key=True))

observations = Table(
    "observations",
    metadata,
    Column("hash", _IndexedText, primary_key=True),
    Column("kind", _IndexedText, nullable=False),
    Column("prompt_id", _IndexedText, nullable=False),
    Column("customer", _IndexedText),
    Column("at", _IndexedText, nullable=False),
    Column("content", Text, nullable=False),
    Index("observations_by_kind", "kind", "prompt_id", "at"),
)

# The customers whose content each observation includes.
quotations = Table(
    "quotations",
    metadata,
    Column("customer", _IndexedText, primary_key=True),
    Column("hash", _IndexedText, primary_key=True),
)

# Lessons and the casebook. A number is never used twice, even after an erasure.
memories = Table(
    "memories",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("kind", _IndexedText, nullable=False),
    Column("key", _IndexedText, nullable=False),  # shared by memories on the same subject
    Column("person", _IndexedText),
    Column("prompt_id", _IndexedText),
    Column("example", _IndexedText),
    Column("customer", _IndexedText),
    Column("content", Text, nullable=False),
    Index("memories_by_person", "person", "kind", "example"),
    Index("memories_by_key", "key", "person", "kind"),
    sqlite_autoincrement=True,
)

retrievals = Table(
    "retrievals",
    metadata,
    Column("memory_id", _IndexedText, primary_key=True),
    Column("call_id", _IndexedText, primary_key=True),
    Column("used", Boolean, nullable=False),  # False if it was omitted because of a conflict
)

experiences = Table(
    "experiences",
    metadata,
    Column("position", Integer, primary_key=True),
    Column("trace_id", _IndexedText, nullable=False),
    Column("privacy", _IndexedText, nullable=False),
    Column("key", _IndexedText, nullable=False),
    Column("authorization_id", _IndexedText, nullable=False),
    Column("customer", _IndexedText),
    Column("content", Text, nullable=False),
    Index("experiences_by_trace", "trace_id", unique=True),
    Index("experiences_by_key", "key", "privacy"),
    sqlite_autoincrement=True,
)

# The state of each training question for each person. The questions themselves are derived from the evidence.
questions = Table(
    "questions",
    metadata,
    Column("person", _IndexedText, primary_key=True),
    Column("question_id", _IndexedText, primary_key=True),
    Column("state", _IndexedText, nullable=False),
    Column("shown_on", _IndexedText),
)

# The gate's measurements. Unlike the call cache they are never cleared, so repeating an evaluation cannot resample.
measurements = Table(
    "measurements",
    metadata,
    Column("series", _IndexedText, primary_key=True),
    Column("example_hash", _IndexedText, primary_key=True),
    Column("content", Text, nullable=False),
)

runs = Table(
    "runs",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("prompt_id", _IndexedText, nullable=False),
    Column("kind", _IndexedText, nullable=False),
    Column("content", Text, nullable=False),
    Column("details", Text, nullable=False),
    Index("runs_by_prompt", "prompt_id", "number"),
    sqlite_autoincrement=True,
)

run_rows = Table(
    "run_rows",
    metadata,
    Column("run", Integer, primary_key=True, autoincrement=False),
    Column("example_id", _IndexedText, primary_key=True),
    Column("example_hash", _IndexedText, nullable=False),
    Column("group_key", _IndexedText, nullable=False),
    Column("score", Float),
    Column("label", _IndexedText),
    Column("predicted", _IndexedText),
    Column("customer", _IndexedText),
    Column("content", Text, nullable=False),
    Index("run_rows_by_example", "example_id"),
)

outbox = Table(
    "outbox",
    metadata,
    Column("position", Integer, primary_key=True),
    Column("kind", _IndexedText, nullable=False),
    Column("content", Text, nullable=False),
    sqlite_autoincrement=True,
)

jobs = Table(
    "jobs",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("finished", Boolean, nullable=False),
    Column("content", Text, nullable=False),
    Column("result", Text),  # a separate column, because it can contain customer data
    Index("jobs_by_state", "finished"),
    sqlite_autoincrement=True,
)

# The server's responses to requests that had an idempotency key.
requests = Table(
    "requests",
    metadata,
    Column("key", _IndexedText, primary_key=True),
    Column("fingerprint", _IndexedText, nullable=False),
    Column("at", _IndexedText, nullable=False),
    Column("status", Integer),  # NULL until the response is stored
    Column("result", Text),
    Index("requests_by_time", "at"),
)

# The last event that each webhook has acknowledged.
webhooks = Table(
    "webhooks",
    metadata,
    Column("url", _IndexedText, primary_key=True),
    Column("event_id", _IndexedText, nullable=False),
)

staged_files = Table(
    "staged_files",
    metadata,
    Column("path", Text, primary_key=True),
    Column("staged_as", Text, nullable=False),
)
