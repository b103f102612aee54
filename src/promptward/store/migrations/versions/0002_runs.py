"""Adds runs and their per-example results, and an index that pages through one split."""

from alembic import op
from sqlalchemy import Column, Float, Integer, String, Text

revision = "0002"
down_revision = "0001"
_Key = String().with_variant(String(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "runs",
        Column("number", Integer, primary_key=True),
        *(Column(name, _Key, nullable=False) for name in ("prompt_id", "kind")),
        *(Column(name, Text, nullable=False) for name in ("content", "details")),
        sqlite_autoincrement=True,
    )
    op.create_index("runs_by_prompt", "runs", ["prompt_id", "number"])
    op.create_table(
        "run_rows",
        Column("run", Integer, primary_key=True, autoincrement=False),
        Column("example_id", _Key, primary_key=True),
        *(Column(name, _Key, nullable=False) for name in ("example_hash", "group_key")),
        Column("score", Float),
        *(Column(name, _Key) for name in ("label", "predicted", "customer")),
        Column("content", Text, nullable=False),
    )
    op.create_index("run_rows_by_example", "run_rows", ["example_id"])
    op.create_index("examples_by_split_and_id", "examples", ["prompt_id", "split", "example_id", "near_key"])
