"""`Workbench.runs`."""

from promptward.experiments.runs.log import RowFilter
from promptward.experiments.runs.records import RunKind
from promptward.services.context import WorkspaceContext
from promptward.services.experiments.runs import RunComparison, RunDetails, RunList, compare_runs, list_runs, load_run


class RunsApi:
    """The stored scores, optimizations, evaluations and shadow runs. No row is a holdout example."""

    def __init__(self, context: WorkspaceContext) -> None:
        self._context = context

    def list(
        self, prompt_id: str | None = None, *, kind: RunKind | None = None, limit: int = 50, before: str | None = None
    ) -> RunList:
        """List runs of every environment, newest first.

        Args:
            prompt_id: List only this prompt's runs.
            kind: List only runs of this kind: `score`, `optimization`, `evaluation` or `shadow`.
            limit: The maximum number of runs.
            before: List only runs that are older than the run with this id.

        Returns:
            The runs' summaries.

        Raises:
            PromptNotFoundError: No prompt has this id.
        """
        return list_runs(self._context, prompt_id, kind, limit, before)

    def show(
        self,
        run_id: str,
        *,
        failures: bool = False,
        label: str | None = None,
        predicted: str | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> RunDetails:
        """Load a run, with its error analysis and its rows.

        Args:
            run_id: The run, such as `run-12`.
            failures: Select only the rows that scored below 1.
            label: Select only the rows with this expected category.
            predicted: Select only the rows with this predicted category.
            limit: The maximum number of rows. By default, all are loaded.
            after: The `next_cursor` of the previous page.

        Returns:
            The run.

        Raises:
            RunNotFoundError: No run has this id.
        """
        return load_run(self._context, run_id, RowFilter(failures, label, predicted), limit, after)

    def compare(
        self, first_id: str, second_id: str, *, limit: int | None = None, after: str | None = None
    ) -> RunComparison:
        """Compare two runs on the examples that both scored. It is an estimate: only the gate proves a gain.

        Args:
            first_id: The run to compare with.
            second_id: The run whose changes are reported.
            limit: The maximum number of fixed rows, and of broken rows. By default, all are loaded.
            after: Select only rows whose example id is greater than this.

        Returns:
            The paired difference, and the examples that the second run fixed and broke.

        Raises:
            RunNotFoundError: No run has this id.
            InvalidArgumentError: The runs have no example in common.
        """
        return compare_runs(self._context, first_id, second_id, limit, after)
