"""Searching, editing and deleting single examples."""

import pytest

from promptward import Workbench
from promptward.errors import ConcurrentChangeError, ExampleNotFoundError
from support.confused_task import start_task


@pytest.fixture
def task(project):
    return start_task(project)


def search_rows(project, text, *flags):
    return project.run("dataset", "rows", "router", "--search", text, *flags)["rows"]


@pytest.mark.both_databases
def test_search_is_literal_ignores_case_and_pages(task):
    assert len(search_rows(task, "REFUNDS")) == 12
    assert len(search_rows(task, "ticket", "--label", "refunds", "--split", "train")) == 2
    assert search_rows(task, "%") == search_rows(task, "_") == search_rows(task, "holdout") == []
    first_page = task.run("dataset", "rows", "router", "--limit", 20)
    second_page = task.run("dataset", "rows", "router", "--after", first_page["next_cursor"])
    assert len({row["example_id"] for row in first_page["rows"] + second_page["rows"]}) == 36


def test_edit_and_delete_make_new_versions(task):
    (row,) = search_rows(task, "train billing 0")
    versions = [task.run("dataset", "show", "router")["version"]]
    for change in ("queue=refunds", 'ticket=Ärger mit "Rechnung"'):
        result = task.run("dataset", "edit", "router", row["example_id"][:8], "--set", change)
        row = result["row"]
        versions.append(result["version"])
    assert search_rows(task, 'mit "rech') == [row]
    assert (row["expected"], row["split"]) == ({"queue": "refunds"}, "train")
    versions.append(task.run("dataset", "delete", "router", row["example_id"])["version"])
    assert len(set(versions)) == 4
    assert len(search_rows(task, "")) == 35


def test_curation_does_not_restore_a_deleted_example(bare_router):
    bare_router.trace({"ticket": "A refund, please.", "proposed": "sales", "accepted": "billing"})
    bare_router.curate()
    (row,) = search_rows(bare_router, "")
    bare_router.run("dataset", "delete", "router", row["example_id"])
    bare_router.curate()
    assert search_rows(bare_router, "") == []


def test_holdout_example_cannot_be_read_edited_deleted_or_run(task):
    ((example_id,), *_) = task.execute_sql("SELECT example_id FROM examples WHERE split = 'holdout'")
    with Workbench(task.root) as workbench:
        for call in (
            lambda: workbench.datasets.row("router", example_id),
            lambda: workbench.datasets.edit("router", example_id, {"queue": "billing"}),
            lambda: workbench.datasets.delete("router", example_id),
            lambda: workbench.experiments.try_texts("router", {}, example_ids=[example_id], max_calls=2),
        ):
            with pytest.raises(ExampleNotFoundError):
                call()


def test_edit_from_an_outdated_row_is_refused(task):
    with Workbench(task.root) as workbench:
        row = workbench.datasets.rows("router").rows[0]
        workbench.datasets.edit("router", row.example_id, {"queue": "first"}, example_hash=row.example_hash)
        with pytest.raises(ConcurrentChangeError):
            workbench.datasets.edit("router", row.example_id, {"queue": "second"}, example_hash=row.example_hash)
        assert workbench.datasets.row("router", row.example_id).expected == {"queue": "first"}


def test_row_lists_its_results_until_its_label_changes(router):
    run_ids = [router.run("score", "router")["run_id"] for _ in range(2)]
    with Workbench(router.root) as workbench:
        failure = workbench.runs.show(run_ids[0], failures=True).rows[0]
        row = workbench.datasets.row("router", failure.example_id)
        assert (row.downstream_result_refs, row.metric_vector) == (tuple(run_ids[::-1]), {"score": 0})
        workbench.datasets.edit("router", row.example_id, {"queue": "other"})
        row = workbench.datasets.row("router", row.example_id)
        assert (row.downstream_result_refs, row.metric_vector) == ((), {})
