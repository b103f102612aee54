"""The `Workbench.training` namespace."""

from collections.abc import Mapping
from typing import Any

from promptward.features.memory.training import (
    QuestionListResult,
    QuestionUpdateResult,
    answer_question,
    dismiss_question,
    list_todays_questions,
    suppress_question,
)
from promptward.services.context import WorkspaceContext


class TrainingApi:
    """The training queue: multiple-choice questions about conflicting lessons, tied labels and shadow runs."""

    def __init__(self, context: WorkspaceContext) -> None:
        self._context = context

    def questions(self, prompt_id: str | None = None) -> QuestionListResult:
        """List today's questions, up to `questions_per_day` under `[learning]`, and record them as shown.

        Args:
            prompt_id: List only this prompt's questions. By default, all prompts.

        Returns:
            The questions with the highest scores, and the number beyond the limit.

        Raises:
            PromptNotFoundError: `prompt_id` does not exist.
        """
        return list_todays_questions(self._context, prompt_id)

    def answer(
        self, query_id: str, option: str, *, options_hash: str | None = None, output: Mapping[str, Any] | None = None
    ) -> QuestionUpdateResult:
        """Answer a question, and apply the answer. A label is curated into the dataset at once.

        Args:
            query_id: The question.
            option: A key of the question's `options`, or `other` with `output`.
            options_hash: The expected `options_hash`. Defaults to that of the options that you were last shown.
            output: The correct outputs, if the question has `outputs` and none of them is right.

        Returns:
            The question's new state, and the proposal that the answer opened, if any.

        Raises:
            QuestionNotFoundError: You have no such open question.
            InvalidArgumentError: `option` is not one of the question's options.
            ConcurrentChangeError: The options have changed since they were shown.
        """
        return answer_question(self._context, query_id, option, options_hash, output or {})

    def dismiss(self, query_id: str, *, until_tomorrow: bool = False) -> QuestionUpdateResult:
        """Hide a question for 30 days, without changing any lesson or label.

        Args:
            query_id: The question.
            until_tomorrow: Hide it only for the rest of today.

        Returns:
            The question's new state.

        Raises:
            QuestionNotFoundError: You have no such open question.
        """
        return dismiss_question(self._context, query_id, until_tomorrow=until_tomorrow)

    def suppress(self, query_id_or_kind: str) -> QuestionUpdateResult:
        """Hide a question, or every question of one kind, from you permanently.

        Args:
            query_id_or_kind: A question's id, or `conflict`, `tied_labels`, `scope` or `shadow_disagreement`.

        Returns:
            The new state.

        Raises:
            QuestionNotFoundError: The argument is neither a kind nor one of your open questions.
        """
        return suppress_question(self._context, query_id_or_kind)
