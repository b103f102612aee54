"""Selects the inputs of a shadow run: each distinct input once, excluding training and holdout examples."""

from collections.abc import Iterable
from itertools import islice
from typing import Literal

from promptward.datasets.examples.dataset import Dataset
from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.datasets.traces.call_log import CallLog
from promptward.datasets.traces.label_resolution import LabelResolver
from promptward.datasets.traces.labelled_calls import LabelledCall, build_unlabelled_example, label_calls
from promptward.experiments.runner import has_required_inputs
from promptward.experiments.shadow import ShadowInput
from promptward.governance.checks.context import CheckInput
from promptward.store import Store


class ShadowInputSelector:
    def __init__(self, store: Store, check_input: CheckInput) -> None:
        assert check_input.baseline
        self.excluded_count = 0
        self._store = store
        self._history = check_input.history
        self._labels = check_input.config.metric.required_labels
        self._resolver = LabelResolver(check_input.baseline.program, check_input.config.metric, {})
        self._baseline = check_input.baseline
        self._candidate = check_input.candidate
        self._seen_ids: set[str] = set()
        with store.read_transaction() as reader:
            dataset = Dataset(reader, check_input.prompt_id)
            self._excluded_keys = dataset.list_keys_outside_validation()
            # A machine-authored candidate was selected on the validation set, so those labels are biased in its favor.
            validation = dataset.iter_examples("validation") if check_input.gate_input.by_machine else ()
            self._biased_keys = {key for example in validation for key in (example.group_key, example.near_key)}

    def select_recorded_calls(self, last: int | None, since: str = "") -> list[ShadowInput]:
        prompt_id = self._history.subject
        with self._store.read_transaction() as reader:
            call_log = CallLog(reader)
            traffic = call_log.iter_latest(prompt_id, self._history.environment, since)
            calls = list(
                islice((call for call in traffic if self._accept_example(build_unlabelled_example(call))), last)
            )
            uncounted_ids = {call.input_id for call in call_log.iter_uncounted(prompt_id)}
            labelled_calls = label_calls(reader, calls, self._resolver)
            return [
                self._remove_biased_label(self._build_input(labelled, uncounted_ids)) for labelled in labelled_calls
            ]

    def select_examples(self, examples: Iterable[PromptOptimizationExample], last: int | None) -> list[ShadowInput]:
        shadow_inputs = (
            ShadowInput(example, "fair" if example.expected and example.expected.keys() >= self._labels else None)
            for example in islice(filter(self._accept_example, examples), last)
        )
        return list(map(self._remove_biased_label, shadow_inputs))

    def _remove_biased_label(self, shadow_input: ShadowInput) -> ShadowInput:
        is_biased = {shadow_input.example.group_key, shadow_input.example.near_key} & self._biased_keys
        return shadow_input._replace(label=None) if is_biased else shadow_input

    def _accept_example(self, example: PromptOptimizationExample) -> bool:
        if example.example_id in self._seen_ids:
            return False
        self._seen_ids.add(example.example_id)
        if {example.group_key, example.near_key} & self._excluded_keys:
            self.excluded_count += 1
            return False
        return has_required_inputs(self._baseline, example) and has_required_inputs(self._candidate, example)

    def _build_input(self, labelled: LabelledCall, uncounted_ids: set[str]) -> ShadowInput:
        call, label, sampled = labelled
        kind: Literal["fair", "correction"] = "fair" if sampled and call.input_id not in uncounted_ids else "correction"
        can_reuse_output = (
            call.version == self._history.require_baseline().version
            and call.output is not None  # a recorded error may be an outage, not a prompt failure
            and not self._baseline.program.private_inputs  # the candidate lacks these: they are not recorded
        )
        example = build_unlabelled_example(call).replace(expected=label or {})
        return ShadowInput(example, kind if label else None, call if can_reuse_output else None)
