"""The loop check: runs unseen cases through the evaluate-revise loop, with the baseline and with the candidate."""

from promptward.common.progress import ProgressCallback
from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.errors import CheckPreconditionError
from promptward.experiments.loop.runner import LoopRunner
from promptward.experiments.outcome import OutcomePair
from promptward.experiments.rejections import require_both_answered
from promptward.experiments.runner import Runner
from promptward.experiments.statistics.comparison import build_units, run_comparison
from promptward.experiments.statistics.paired_test import WINNER_UNITS, PairedTest, compute_attempt_alpha
from promptward.governance.checks.context import CheckInput, EvaluationContext
from promptward.governance.checks.loop_setup import LoopSetup, load_loop_setup
from promptward.governance.checks.summaries import compute_comparison_metrics
from promptward.governance.evaluations import PromptEvaluationRecord
from promptward.governance.history.journal_view import JournalView
from promptward.governance.policy import LOOP_CHECK
from promptward.governance.records import Event


def run_loop_check(context: EvaluationContext) -> None:
    with context.store.read_transaction() as reader:
        check_input = context.load_input(reader)
        if not (loop_test := check_input.config.loop):
            raise CheckPreconditionError(
                f"The policy requires a loop test, and {check_input.prompt_id} has none. "
                "Set loop_test in its program file.",
                next_step="promptward policy propose",
            )
        setup = load_loop_setup(
            JournalView(reader),
            context.workspace.root,
            loop_test,
            baseline=check_input.baseline,
            private_inputs=check_input.candidate.program.private_inputs,
        )
        attempt = _find_attempt_number(check_input)
    with context.create_runner(None, setup.judges) as runner:
        evaluation = _compare_loops(check_input, setup, attempt, runner, context.progress)
    with context.write_transaction() as writer:
        context.record_evaluation(writer, check_input.prompt_id, evaluation)


def _find_attempt_number(check_input: CheckInput) -> int:
    """Number the candidates that were compared with this baseline in this loop test. Each gets a smaller alpha."""
    conditions = check_input.conditions
    candidates = [
        evaluation.conditions.candidate
        for evaluation in check_input.history.load_records(
            PromptEvaluationRecord, Event.EVALUATED, all_environments=True
        )
        if evaluation.evaluation_kind == LOOP_CHECK
        and (evaluation.conditions.baseline, evaluation.conditions.loop) == (conditions.baseline, conditions.loop)
    ]
    return list(dict.fromkeys([*candidates, conditions.candidate])).index(conditions.candidate) + 1


def _compare_loops(
    check_input: CheckInput, setup: LoopSetup, attempt: int, runner: Runner, progress: ProgressCallback
) -> PromptEvaluationRecord:
    candidate = check_input.candidate
    evaluation = PromptEvaluationRecord(
        evaluation_kind=LOOP_CHECK,
        conditions=check_input.conditions,
        baseline_prompt_version=check_input.baseline_version,
    )
    loops = [
        LoopRunner(setup.test, releases, runner, revalidates=False)
        for releases in (setup.releases, setup.releases | {candidate.prompt_id: candidate})
    ]
    if not (units := build_units(setup.unseen_cases, shuffle_seed=setup.test.cases_hash or "")):
        return evaluation.replace(verdict="insufficient_data", ending="no_cases")

    def measure_pairs(batch: list[PromptOptimizationExample]) -> list[OutcomePair]:
        outcomes = ([result.to_outcome() for result in loop.run(batch)] for loop in loops)
        return list(map(OutcomePair, batch, *outcomes, strict=True))

    test = PairedTest(
        len(units),
        compute_attempt_alpha(attempt),
        check_input.rules.margin,
        must_win=check_input.gate_input.must_win_check(LOOP_CHECK),
        winner_units=WINNER_UNITS,
    )
    tested_units = run_comparison(units, test, measure_pairs, runner.get_concurrency(candidate), progress)
    require_both_answered([pair for unit in tested_units for pair in unit])
    return evaluation.replace(
        verdict=test.verdict,
        metrics=compute_comparison_metrics(test, tested_units),
        examples_needed=test.estimate_required_units() if test.verdict == "insufficient_data" else None,
    )
