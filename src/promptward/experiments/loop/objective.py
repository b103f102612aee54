"""Scores one of a loop's prompts by the judge's score of the loop's result, so that a search can improve it."""

from collections.abc import Callable, Mapping, Sequence

from promptward.experiments.loop.definition import LoopTest
from promptward.experiments.loop.labels import iterate_labels
from promptward.experiments.loop.runner import LoopCaseResult, LoopRunner
from promptward.experiments.outcome import Outcome, PredictorStep
from promptward.experiments.runner import ExampleJob, Runner
from promptward.programs.release import Release


class LoopObjective:
    """Each job's example is a case, and its release replaces the one in `releases` with the same prompt id."""

    def __init__(self, test: LoopTest, releases: Mapping[str, Release], runner: Runner) -> None:
        self._test = test
        self._releases = releases
        self._runner = runner

    def run_jobs(self, jobs: Sequence[ExampleJob], on_progress: Callable[[], None] = lambda: None) -> list[Outcome]:
        def run_job(job: ExampleJob) -> Outcome:
            releases = {**self._releases, job.release.prompt_id: job.release}
            result = LoopRunner(self._test, releases, self._runner, revalidates=False).run_case(job.example)
            outcome = result.to_outcome()
            on_progress()
            return outcome._replace(steps=_list_mistakes(result, job.release, outcome.feedback))

        return self._runner.map_items(run_job, jobs, using=[*self._releases.values(), *(job.release for job in jobs)])

    @staticmethod
    def is_mistake(outcome: Outcome) -> bool:
        """Return False if the case failed only because of the loop's other prompt."""
        return outcome.score < 1 and bool(outcome.steps)


def _list_mistakes(result: LoopCaseResult, release: Release, judgment: str) -> list[PredictorStep]:
    step = next((step for step in result.steps if step.release is release), None)
    if failed_step := result.failed_step:
        step, feedback, expected = failed_step, failed_step.result.failure_message, None
    elif label := next((label for label in iterate_labels(result) if label.step is step), None):
        if not label.is_mistake:
            return []
        feedback, expected = f"{label.reason} The loop's result was rated: {judgment}", label.accepted
    else:
        feedback, expected = f"The loop's result was rated: {judgment}", None
    if not step or step.release is not release:
        return []
    return [PredictorStep(name, step.inputs, step.result.output, feedback, expected) for name in release.texts]
