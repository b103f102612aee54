"""Lists, answers, dismisses and suppresses the questions in a person's training queue."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from promptward.common.records import Record
from promptward.errors import ConcurrentChangeError, InvalidArgumentError, QuestionNotFoundError
from promptward.features.memory.question_queue import (
    QUERY_KINDS,
    ActiveLearningQueryRecord,
    QuestionQueue,
    QuestionState,
)
from promptward.features.memory.questions import OpenQuestion, QuestionGenerator
from promptward.governance.history.journal_view import JournalView
from promptward.protocol.digests import compute_digest
from promptward.services.context import WorkspaceContext
from promptward.services.ingestion import ingest_spool
from promptward.services.labelling import curate_input
from promptward.services.prompts.drafts import ProposalResult
from promptward.store import Writer, retry_on_preemption


class QuestionListResult(Record):
    """Today's training questions.

    Attributes:
        questions: The questions, with the highest score first.
        later: The number of open questions beyond the daily limit.
    """

    questions: tuple[ActiveLearningQueryRecord, ...]
    later: int


class QuestionUpdateResult(Record):
    """The result of answering, dismissing or suppressing a question.

    Attributes:
        query_id: The question's id, or the kind that was suppressed.
        state: `answered`, `postponed`, `dismissed` or `suppressed`.
        proposal_id: The proposal that the answer opened, if any.
        split: For an answer that is a label, the split of its example.
    """

    query_id: str
    state: QuestionState
    proposal_id: str | None = None
    split: str | None = None


@retry_on_preemption
def list_todays_questions(context: WorkspaceContext, prompt_id: str | None) -> QuestionListResult:
    ingest_spool(context)
    with context.write_transaction() as writer:
        prompt_filter = prompt_id and JournalView(writer).load_prompt_history(prompt_id).subject
        queries = [
            query
            for query, *_ in _list_open_questions(context, writer).values()
            if not prompt_filter or query.prompt_id == prompt_filter
        ]
        daily_limit = context.settings.learning.questions_per_day
        selected = QuestionQueue(writer, context.person).select_for_today(queries, daily_limit)
    return QuestionListResult(questions=tuple(selected), later=len(queries) - len(selected))


def answer_question(
    context: WorkspaceContext, query_id: str, option: str, options_hash: str | None, output: Mapping[str, Any]
) -> QuestionUpdateResult:
    query, actions, record_other = _get_open_question(context, query_id)
    with context.write_transaction() as writer:
        expected_hash = options_hash or QuestionQueue(writer, context.person).get_options_hash(query_id)
    if expected_hash not in (None, query.options_hash):
        raise ConcurrentChangeError(
            f"The options of {query_id} have changed since they were shown. Nothing was stored.",
            next_step="promptward train",
        )
    if record_other and any(str(value).strip() for value in output.values()):
        actions = {**actions, "other": partial(record_other, output)}
    if option not in actions:
        raise InvalidArgumentError(f"The options of {query_id} are {', '.join(actions)}, got {option!r}.")
    action_result = actions[option]()
    result = _set_state(context, query_id, "answered")
    if query.prompt_id and query.inputs:
        return result.replace(split=curate_input(context, query.prompt_id, compute_digest(query.inputs)))
    return (
        result.replace(proposal_id=action_result.proposal_id) if isinstance(action_result, ProposalResult) else result
    )


def dismiss_question(context: WorkspaceContext, query_id: str, *, until_tomorrow: bool) -> QuestionUpdateResult:
    _get_open_question(context, query_id)
    return _set_state(context, query_id, "postponed" if until_tomorrow else "dismissed")


def suppress_question(context: WorkspaceContext, query_id_or_kind: str) -> QuestionUpdateResult:
    if query_id_or_kind not in QUERY_KINDS:
        _get_open_question(context, query_id_or_kind)
    return _set_state(context, query_id_or_kind, "suppressed")


def _list_open_questions(context: WorkspaceContext, writer: Writer) -> dict[str, OpenQuestion]:
    queue = QuestionQueue(writer, context.person)
    return {
        question.query.query_id: question
        for question in QuestionGenerator(context, JournalView(writer, context.environment))
        if queue.is_open(question.query.query_kind, question.query.query_id)
    }


def _get_open_question(context: WorkspaceContext, query_id: str) -> OpenQuestion:
    with context.write_transaction() as writer:
        if question := _list_open_questions(context, writer).get(query_id):
            return question
    raise QuestionNotFoundError(f"There is no open question {query_id!r}.", next_step="promptward train")


def _set_state(context: WorkspaceContext, query_id: str, state: QuestionState) -> QuestionUpdateResult:
    with context.write_transaction() as writer:
        QuestionQueue(writer, context.person).set_state(query_id, state)
    return QuestionUpdateResult(query_id=query_id, state=state)
