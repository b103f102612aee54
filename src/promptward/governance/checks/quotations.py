"""Finds the dataset rows that a prompt text quotes, and decides whether the text may be published."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from promptward.datasets.examples.dataset import ExampleFilter
from promptward.datasets.examples.example import PromptOptimizationExample, Split
from promptward.governance.history.journal_view import PromptHistory
from promptward.governance.records import Approval, Event, PromptChangeProposal, QuotedRow
from promptward.programs.release import Release
from promptward.prompts.lint import LintFinding
from promptward.prompts.passages import PassageIndex, is_unspaced_passage
from promptward.protocol.texts import fold_case, iterate_texts
from promptward.redaction.personal_data import find_identifying_values

_MAX_PASSAGES_SHOWN = 3
_MIN_DISTINCTIVE_WORDS = 3  # a shorter input, such as "refund", can match prompt text by chance
_ERROR_MESSAGES = {
    "copied_traffic": "it quotes an example that was captured from real users",
    "copied_personal_data": "it quotes an example that contains personal data",
    "copied_holdout": "it quotes a holdout example, which would invalidate the comparison",
}


class Quotations(NamedTuple):
    rows: tuple[QuotedRow, ...]  # a reviewer must approve these
    findings: tuple[LintFinding, ...]  # an error for each kind of row that may never be quoted


def join_release_text(release: Release | None) -> str:
    """Join the release's instructions, shared lessons and demonstrations into one string."""
    if not release:
        return ""
    demo_texts = (f'"{text}"' for demo in release.program.demos for text in iterate_texts(demo))
    snippet_texts = (snippet.text for snippet in (release.snippets or {}).values())
    return "\n".join([release.text, release.priors, *snippet_texts, *demo_texts])


def find_quotations(
    text: str,
    base_text: str,
    load_examples: Callable[[ExampleFilter], Iterable[tuple[Split, PromptOptimizationExample]]],
) -> Quotations:
    """Find the examples quoted in what `text` adds to `base_text`. `load_examples` may ignore its filter."""
    passages = PassageIndex(text, base_text)
    values = {fold_case(value) for value in find_identifying_values(text)}
    values -= {fold_case(value) for value in find_identifying_values(base_text)}
    rows: dict[str, QuotedRow] = {}
    allowed_passages: set[str] = set()
    forbidden_passages: dict[str, set[str]] = defaultdict(set)
    examples_by_value: dict[str, list[tuple[Split, PromptOptimizationExample]]] = defaultdict(list)

    def may_be_quoted(inputs: dict[str, Any], expected: dict[str, Any]) -> bool:
        input_texts = list(iterate_texts(inputs))
        return (
            passages.may_share_passage("\n".join([*input_texts, *iterate_texts(expected)]))
            or any(map(passages.match_short_text, input_texts))
            or bool(values and any(map(fold_case("\n".join(input_texts)).__contains__, values)))
        )

    for split, example in load_examples(may_be_quoted) if passages or values else ():
        shared = {
            passage for example_text in example.iter_texts() for passage in passages.find_shared_passages(example_text)
        }
        shared.update(filter(None, map(passages.match_short_text, iterate_texts(example.inputs))))
        if shared and (rule := _get_forbidding_rule(split, example)):
            forbidden_passages[rule].update(filter(_is_distinctive, shared))
        elif shared:
            longest = max((*map(passages.find_longest_passage, example.iter_texts()), *sorted(shared)), key=len)
            rows[example.example_id] = QuotedRow(example_id=example.example_id, passage=longest)
            allowed_passages.update(shared, *map(passages.find_shared_ngrams, example.iter_texts()))
        inputs = fold_case("\n".join(iterate_texts(example.inputs))) if values else ""
        for value in filter(inputs.__contains__, values):
            if re.search(rf"(?<!\w){re.escape(value)}(?!\w)", inputs):
                examples_by_value[value].append((split, example))
    # A passage that also occurs in a quotable example is boilerplate, and discloses nothing.
    rules = {rule for rule, shared in forbidden_passages.items() if shared - allowed_passages}
    errors = [LintFinding.from_error(rule, message) for rule, message in _ERROR_MESSAGES.items() if rule in rules]
    for value, sources in sorted(examples_by_value.items()):
        if len({example.customer or example.example_id for _, example in sources}) == 1:
            errors.append(
                LintFinding.from_error("copied_personal_data", f'it contains "{value}", personal data of an example')
            )
            continue
        # A value from several customers may be the organization's own address, so it is only a warning.
        for example_id in (example.example_id for split, example in sources if split != "holdout"):
            rows.setdefault(example_id, QuotedRow(example_id=example_id, passage=value))
    sorted_rows = tuple(rows[example_id] for example_id in sorted(rows))
    return Quotations(sorted_rows, (*errors, *([_build_warning(sorted_rows)] if rows else [])))


def is_withheld(history: PromptHistory, proposal: PromptChangeProposal) -> bool:
    """Return whether the proposal's text must stay in the store, because it quotes rows and is not approved yet."""
    if not proposal.quoted_rows:
        return False
    approvals = history.load_records(Approval, Event.APPROVED, proposal.proposal_id, all_environments=True)
    return not any(approval.status == "approved" for approval in approvals)


def _get_forbidding_rule(split: Split, example: PromptOptimizationExample) -> str | None:
    if not example.is_quotable:
        return "copied_traffic" if example.captured else "copied_personal_data"
    return "copied_holdout" if split == "holdout" else None


def _is_distinctive(passage: str) -> bool:
    return len(passage.split()) >= _MIN_DISTINCTIVE_WORDS or is_unspaced_passage(passage)


def _build_warning(rows: Iterable[QuotedRow]) -> LintFinding:
    passages = sorted({row.passage[:60].rstrip() for row in rows})
    excerpts = ", ".join(f'"{passage}"' for passage in passages[:_MAX_PASSAGES_SHOWN])
    suffix = ", and more" if len(passages) > _MAX_PASSAGES_SHOWN else ""
    return LintFinding(rule="copied_example", severity="warning", message=f"it quotes examples: {excerpts}{suffix}")
