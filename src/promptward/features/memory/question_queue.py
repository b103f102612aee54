"""Stores the state of each person's training questions, and enforces the daily limit."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any, Literal, get_args

from sqlalchemy import delete, insert, select

from promptward.common.records import Record
from promptward.common.timestamps import get_current_time
from promptward.features.memory.records import MEMORY_SUBJECT
from promptward.features.memory.store import get_owner_id
from promptward.governance.records import Event, Note
from promptward.protocol.digests import compute_digest
from promptward.store import Writer
from promptward.store.tables import questions

QueryKind = Literal["conflict", "tied_labels", "scope", "shadow_disagreement"]
QUERY_KINDS: tuple[QueryKind, ...] = get_args(QueryKind)
QuestionState = Literal["shown", "answered", "postponed", "dismissed", "suppressed"]
_DISMISSAL_COOLDOWN = timedelta(days=30)
_column = questions.c


class ActiveLearningQueryRecord(Record):
    """A multiple-choice question in the training queue.

    Attributes:
        query_id: The question's id.
        query_kind: `conflict`, `tied_labels`, `scope` or `shadow_disagreement`.
        prompt_id: The prompt, or `None` if the question is not specific to one.
        question_text: The question.
        options: The text of each option, by the name that `training.answer` takes.
        inputs: For a question about a label, the inputs.
        outputs: For such a question, the outputs of each option. It also accepts the option `other`.
        expected_value_score: The question's priority. Higher scores are shown first.
        urgency: Always `training_queue`: a question never blocks a call.
        default_if_unanswered: Always `do_not_learn`.
    """

    query_id: str
    query_kind: QueryKind
    prompt_id: str | None
    question_text: str
    options: dict[str, str]
    inputs: dict[str, Any] | None = None
    outputs: dict[str, dict[str, Any]] | None = None
    expected_value_score: float
    urgency: Literal["training_queue"] = "training_queue"
    default_if_unanswered: Literal["do_not_learn"] = "do_not_learn"

    @property
    def options_hash(self) -> str:
        """A digest of `options`, which can change while `query_id` stays the same."""
        return compute_digest(self.options)[:16]


def compute_query_id(kind: QueryKind, *key_parts: object) -> str:
    return f"q-{compute_digest([kind, *key_parts])[:10]}"


class QuestionQueue:
    def __init__(self, writer: Writer, person: str) -> None:
        self._writer = writer
        self._connection = writer.connection
        self._person = get_owner_id(person)
        self._today = get_current_time().date()
        rows = select(_column.question_id, _column.state, _column.shown_on).where(_column.person == self._person)
        self._states = {key: (state, shown_on) for key, state, shown_on in self._connection.execute(rows)}

    def is_open(self, kind: QueryKind, question_id: str) -> bool:
        state, shown_on = self._states.get(question_id, ("shown", None))
        has_cooldown_elapsed = state == "dismissed" and shown_on <= (self._today - _DISMISSAL_COOLDOWN).isoformat()
        has_cooldown_elapsed |= state == "postponed" and shown_on < self._today.isoformat()
        # An answer removes the cause of these kinds, so a question that is generated again has a new cause.
        has_recurred = state == "answered" and kind != "scope"
        return kind not in self._states and (state == "shown" or has_cooldown_elapsed or has_recurred)

    def select_for_today(
        self, queries: Iterable[ActiveLearningQueryRecord], limit: int
    ) -> list[ActiveLearningQueryRecord]:
        """Select by descending score. Each question shown today counts toward `limit`, even after it is closed."""
        shown_today = {key for key, (_, shown_on) in self._states.items() if shown_on == self._today.isoformat()}
        selected = []
        for query in sorted(queries, key=lambda query: -query.expected_value_score):
            if query.query_id in shown_today or len(shown_today) < limit:
                shown_today.add(query.query_id)
                selected.append(query)
                if query.query_id not in self._states:
                    self._writer.append_entry(
                        Event.QUESTION_ASKED, MEMORY_SUBJECT, Note(text=query.query_id), actor=self._person
                    )
                self.set_state(query.query_id, "shown")
                self._save_options_hash(query)
        return selected

    def get_options_hash(self, question_id: str) -> str | None:
        """Return the hash of the options that this person was last shown, if any."""
        prefix = f"{question_id}/"
        return next((key.removeprefix(prefix) for key in self._states if key.startswith(prefix)), None)

    def _save_options_hash(self, query: ActiveLearningQueryRecord) -> None:
        prefix = f"{query.query_id}/"
        self._connection.execute(
            delete(questions).where(_column.person == self._person, _column.question_id.startswith(prefix))
        )
        row = {"person": self._person, "question_id": prefix + query.options_hash, "state": "shown"}
        self._connection.execute(insert(questions).values(row))

    def set_state(self, question_id: str, state: QuestionState) -> None:
        """Set the state of one question or, if `question_id` is a `QueryKind`, of every question of that kind."""
        shown_on = None if question_id in QUERY_KINDS else self._today.isoformat()
        self._connection.execute(
            delete(questions).where(_column.person == self._person, _column.question_id == question_id)
        )
        row = {"person": self._person, "question_id": question_id, "state": state, "shown_on": shown_on}
        self._connection.execute(insert(questions).values(row))
