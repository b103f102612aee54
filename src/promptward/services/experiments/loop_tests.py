"""Runs loop tests, which measure whether an evaluator and a revisor improve artifacts, and loads earlier runs."""

import random
import secrets

from promptward.common.progress import create_progress_counter
from promptward.errors import (
    IncompleteRunError,
    InsufficientDataError,
    LoopRunNotFoundError,
)
from promptward.experiments.loop.definition import LoopTest
from promptward.experiments.loop.records import LoopEffectivenessTestRunRecord, LoopReport, LoopTrigger
from promptward.experiments.outbox_messages import RunFinished
from promptward.experiments.rejections import JudgeRejectedError, require_few_rejections
from promptward.governance.checks.loop_setup import load_loop_setup
from promptward.governance.history.journal_view import JournalView
from promptward.governance.records import Event
from promptward.programs.models.budget import Budget
from promptward.programs.models.usage import UsageResult
from promptward.services.context import WorkspaceContext
from promptward.services.ingestion import create_ingestor, load_evidence_schema
from promptward.store import observations
from promptward.store.observations import ObservationRow


class LoopRunDetails(LoopReport):
    """A loop test run: its report, and a record per case.

    Attributes:
        records: The cases' records.
    """

    records: tuple[LoopEffectivenessTestRunRecord, ...]


class LoopTestResult(UsageResult, LoopRunDetails):
    """The result of `experiments.run_loop`: the run's report and records, and model usage.

    Attributes:
        evaluator: The evaluator prompt's id.
        revisor: The revisor prompt's id.
        traces_added: The number of edit traces that the run added as training evidence.
    """

    evaluator: str
    revisor: str
    traces_added: int


def run_saved_loop_test(
    context: WorkspaceContext, name: str, budget: Budget, *, rounds: int | None, max_cases: int | None
) -> LoopTestResult:
    """Run `experiments/<name>.toml`. `rounds` and `max_cases` override the file unless they are None."""
    overrides = {key: value for key, value in {"rounds": rounds, "max_cases": max_cases}.items() if value is not None}
    test = LoopTest.parse(LoopTest.read(context.workspace, name).to_json_dict() | overrides, "The loop test")
    return run_loop_test(context, name, test, budget)


def run_loop_test(
    context: WorkspaceContext,
    name: str,
    test: LoopTest,
    budget: Budget,
    trigger: LoopTrigger = "manual",
    *,
    sample_size: int | None = None,
) -> LoopTestResult:
    """Run `test` on the live releases, on a random sample of `sample_size` cases if that is given."""
    with context.read_journal() as journal:
        private_inputs = [
            name
            for prompt_id in sorted(test.prompt_ids)
            for name in load_evidence_schema(context.workspace, journal, prompt_id).program.private_inputs
        ]
        setup = load_loop_setup(journal, context.workspace.root, test, private_inputs=private_inputs)
        versions = {
            prompt_id: JournalView(journal.reader).load_prompt_history(prompt_id).require_baseline().version
            for prompt_id in sorted(test.prompt_ids)
        }
    splits = {example.example_id: split for example, split in setup.cases}
    if not (cases := [example for example, _ in setup.cases]):
        raise InsufficientDataError(f"Every case in {test.cases} belongs to an erased customer.")
    cases = random.sample(cases, sample_size) if sample_size and sample_size < len(cases) else cases
    with context.sync_mlflow_on_exit():
        with context.create_runner(None, setup.judges, budget) as runner:
            from promptward.experiments.loop import analysis, labels
            from promptward.experiments.loop.runner import LoopRunner

            loop = LoopRunner(test, setup.releases, runner)
            case_results = loop.run(cases, create_progress_counter(context.progress, "Loop test", len(cases)))
        require_few_rejections(runner.rejections, len(cases), f"the loop test {name}")
        case_results = [
            case_result for case_result in case_results if not isinstance(case_result.error, JudgeRejectedError)
        ]
        run_id = secrets.token_hex(8)
        unseen_ids = {case.example_id for case in setup.unseen_cases}
        report = analysis.build_loop_report(case_results, unseen_ids, run_id, name, versions)
        records = []
        with context.write_transaction() as writer:
            ingestor = create_ingestor(context.workspace, writer)
            for case_result in case_results:
                customer = case_result.case.customer
                split = splits[case_result.case.example_id]
                records.append(analysis.build_case_record(case_result, split, run_id, trigger))
                rows = [ObservationRow(test.revisor, records[-1], customer)]
                for supervision in analysis.build_supervision_records(case_result, split, run_id):
                    rows.append(ObservationRow(supervision.prompt_id, supervision, customer))
                observations.add_observations(writer, rows)
                ingestor.add_traces(labels.build_edit_traces(case_result, split))
            writer.append_entry(Event.LOOP_TESTED, test.revisor, report, actor=context.person)
            writer.enqueue_message(RunFinished.from_result(report, test.revisor, f"loop test {name}", versions))
    result = LoopTestResult(
        **dict(report),
        records=tuple(records),
        evaluator=test.evaluator,
        revisor=test.revisor,
        traces_added=ingestor.counts["added"],
        **budget.get_usage_totals(),
    )
    if error := next((case_result.error for case_result in case_results if case_result.error), None):
        raise IncompleteRunError(
            f"There is no verdict: {report.outcomes['test_incomplete']} of {len(cases)} cases are unfinished. {error}",
            details=result.model_dump(mode="json"),
        )
    return result


def get_loop_run(context: WorkspaceContext, test_run_id: str) -> LoopRunDetails:
    with context.read_transaction() as reader:
        for entry in reader.list_entries(Event.LOOP_TESTED):
            if (report := reader.get_record(LoopReport, entry.record)).test_run_id == test_run_id:
                records = observations.iterate_observations(reader, LoopEffectivenessTestRunRecord, entry.subject)
                return LoopRunDetails(
                    **dict(report), records=tuple(record for record in records if record.test_run_id == test_run_id)
                )
    raise LoopRunNotFoundError(f"There is no loop test run {test_run_id!r}.")
