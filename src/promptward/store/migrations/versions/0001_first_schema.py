"""The first schema."""

from alembic import op
from sqlalchemy import Boolean, Column, Integer, String, Text

revision = "0001"
down_revision = None
_Key = String().with_variant(String(collation="C"), "postgresql")


def upgrade() -> None:
    head = op.create_table(
        "journal_head",
        Column("seq", Integer, primary_key=True, autoincrement=False),
        Column("hash", _Key, nullable=False),
    )
    op.bulk_insert(head, [{"seq": 0, "hash": "0" * 64}])
    op.create_table(
        "journal",
        Column("seq", Integer, primary_key=True, autoincrement=False),
        Column("at", _Key, nullable=False),
        Column("actor", Text, nullable=False),
        *(Column(name, _Key, nullable=False) for name in ("event", "subject")),
        Column("proposal_id", _Key),
        Column("environment", _Key),
        *(Column(name, _Key, nullable=False) for name in ("record", "previous", "hash")),
    )
    op.create_index("journal_by_subject", "journal", ["subject", "seq"])
    op.create_index("journal_by_event", "journal", ["event", "seq"])
    op.create_index("journal_by_proposal", "journal", ["proposal_id"])
    op.create_table("blobs", Column("hash", _Key, primary_key=True), Column("content", Text, nullable=False))
    op.create_table(
        "examples",
        Column("prompt_id", _Key, primary_key=True),
        Column("example_id", _Key, primary_key=True),
        *(Column(name, _Key, nullable=False) for name in ("content_hash", "group_key", "near_key")),
        Column("split", _Key, nullable=False),
        Column("frozen_in", _Key),
        Column("customer", _Key),
        Column("content", Text, nullable=False),
    )
    op.create_index("examples_by_split", "examples", ["prompt_id", "split", "content_hash"])
    op.create_table(
        "calls",
        Column("call_id", _Key, primary_key=True),
        *(Column(name, _Key, nullable=False) for name in ("prompt_id", "version", "at")),
        Column("customer", _Key),
        Column("environment", _Key, nullable=False),
        *(Column(name, _Key) for name in ("canary", "unit")),
        *(Column(name, Boolean, nullable=False) for name in ("failed", "by_hand", "restricted")),
        Column("drawn", Integer),
        Column("content", Text, nullable=False),
    )
    op.create_index("calls_by_time", "calls", ["prompt_id", "at"])
    op.create_index("calls_by_draw", "calls", ["prompt_id", "drawn", "by_hand", "restricted", "environment", "call_id"])
    by_version = ["prompt_id", "environment", "version", "unit", "at", "canary", "failed", "by_hand"]
    op.create_index("calls_by_version", "calls", by_version)
    op.create_index("calls_by_customer", "calls", ["customer"])
    op.create_table(
        "traces",
        Column("trace_id", _Key, primary_key=True),
        Column("prompt_id", _Key, nullable=False),
        Column("call_id", _Key),
        Column("input_id", _Key, nullable=False),
        Column("at", _Key, nullable=False),
        Column("customer", _Key),
        Column("reaction", _Key),
        *(Column(name, Boolean, nullable=False) for name in ("sampled", "restricted", "explained")),
        Column("content", Text, nullable=False),
    )
    op.create_index("traces_explained", "traces", ["explained", "at"])
    op.create_index("traces_by_input", "traces", ["prompt_id", "input_id", "at"])
    op.create_index("traces_by_time", "traces", ["prompt_id", "at"])
    op.create_index("traces_by_call", "traces", ["call_id"])
    op.create_table("erased_calls", Column("call_id", _Key, primary_key=True))
    op.create_table(
        "observations",
        Column("hash", _Key, primary_key=True),
        *(Column(name, _Key, nullable=False) for name in ("kind", "prompt_id")),
        Column("customer", _Key),
        Column("at", _Key, nullable=False),
        Column("content", Text, nullable=False),
    )
    op.create_index("observations_by_kind", "observations", ["kind", "prompt_id", "at"])
    op.create_table("quotations", Column("customer", _Key, primary_key=True), Column("hash", _Key, primary_key=True))
    op.create_table(
        "memories",
        Column("number", Integer, primary_key=True),
        Column("kind", _Key, nullable=False),
        Column("key", _Key, nullable=False),
        *(Column(name, _Key) for name in ("person", "prompt_id")),
        Column("example", _Key),
        Column("customer", _Key),
        Column("content", Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("memories_by_person", "memories", ["person", "kind", "example"])
    op.create_index("memories_by_key", "memories", ["key", "person", "kind"])
    op.create_table(
        "retrievals",
        *(Column(name, _Key, primary_key=True) for name in ("memory_id", "call_id")),
        Column("used", Boolean, nullable=False),
    )
    op.create_table(
        "experiences",
        Column("position", Integer, primary_key=True),
        Column("trace_id", _Key, nullable=False),
        Column("privacy", _Key, nullable=False),
        *(Column(name, _Key, nullable=False) for name in ("key", "authorization_id")),
        Column("customer", _Key),
        Column("content", Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("experiences_by_trace", "experiences", ["trace_id"], unique=True)
    op.create_index("experiences_by_key", "experiences", ["key", "privacy"])
    op.create_table(
        "questions",
        *(Column(name, _Key, primary_key=True) for name in ("person", "question_id")),
        Column("state", _Key, nullable=False),
        Column("shown_on", _Key),
    )
    op.create_table(
        "measurements",
        *(Column(name, _Key, primary_key=True) for name in ("series", "example_hash")),
        Column("content", Text, nullable=False),
    )
    op.create_table(
        "outbox",
        Column("position", Integer, primary_key=True),
        Column("kind", _Key, nullable=False),
        Column("content", Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "jobs",
        Column("number", Integer, primary_key=True),
        Column("finished", Boolean, nullable=False),
        Column("content", Text, nullable=False),
        Column("result", Text),
        sqlite_autoincrement=True,
    )
    op.create_index("jobs_by_state", "jobs", ["finished"])
    op.create_table(
        "requests",
        Column("key", _Key, primary_key=True),
        *(Column(name, _Key, nullable=False) for name in ("fingerprint", "at")),
        Column("status", Integer),
        Column("result", Text),
    )
    op.create_index("requests_by_time", "requests", ["at"])
    op.create_table("webhooks", Column("url", _Key, primary_key=True), Column("event_id", _Key, nullable=False))
    op.create_table("staged_files", Column("path", Text, primary_key=True), Column("staged_as", Text, nullable=False))
