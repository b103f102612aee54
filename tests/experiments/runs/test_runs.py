"""Stored runs, their error analysis and their comparison."""

import csv
import json

import pytest

from promptward import Workbench
from support.confused_task import FIXED_TEXT, start_task


@pytest.fixture
def task(project):
    return start_task(project)


def score_fixed_text(project, *flags):
    return project.run("score", "router", "--text-file", project.write("fixed.txt", FIXED_TEXT), *flags)


def list_tickets(rows):
    return sorted(row["inputs"]["ticket"] for row in rows)


def test_score_locates_the_errors(task):
    result = task.run("score", "router")
    assert result["mean"] == pytest.approx(2 / 3)
    assert result["interval"][0] < 0.55 and 0.78 < result["interval"][1] < 0.9
    assert result["per_label"] == {
        "billing": {"precision": 0.5, "recall": 1, "support": 10},
        "refunds": {"precision": None, "recall": 0, "support": 10},
        "shipping": {"precision": 1, "recall": 1, "support": 10},
    }
    assert result["confusions"] == [{"label": "refunds", "predicted": "billing", "count": 10}]
    assert result["per_tag"]["channel=email"] == {"mean": pytest.approx(2 / 3), "examples": 3}


@pytest.mark.both_databases
def test_runs_are_listed_filtered_and_compared(task):
    first = task.run("score", "router")["run_id"]
    second = score_fixed_text(task)["run_id"]
    assert task.run("status")["waiting"] == []
    runs = task.run("runs", "list")["runs"]
    assert [(run["run_id"], run["prompt_version"]) for run in runs] == [(second, None), (first, "1.0.0")]
    assert task.run("runs", "list", "--limit", 1)["next_cursor"] == second
    assert [run["run_id"] for run in task.run("runs", "list", "--before", second)["runs"]] == [first]
    assert len(task.run("runs", "show", first)["rows"]) == 30
    failures = task.run("runs", "show", first, "--failures")["rows"]
    assert [(row["label"], row["predicted"]) for row in failures] == [("refunds", "billing")] * 10
    assert len(task.run("runs", "show", first, "--predicted", "billing")["rows"]) == 20

    comparison = task.run("runs", "compare", first, second)
    assert [row["first"] for row in comparison["fixed"]] == failures
    assert list_tickets(row["second"] for row in comparison["broken"]) == ["Ticket validation shipping 2"]
    assert comparison["interval"][0] < 9 / 30 < comparison["interval"][1]
    for command in (["log"], ["report"], ["runs", "compare", first, second], ["runs", "show", first]):
        assert first in task.run_text(*command)[0]
    assert "run-9" in task.expect_error("runs", "show", "run-9", code="run_not_found")


def test_cached_run_reports_its_uncached_cost(task):
    paid, cached = (task.run("runs", "show", task.run("score", "router")["run_id"]) for _ in range(2))
    assert paid["cost_usd"] == paid["uncached_cost_usd"] == pytest.approx(30 * 0.002)
    assert cached["cost_usd"] == pytest.approx(5 * 0.002)  # the probes of the model's identity
    assert cached["uncached_cost_usd"] == paid["cost_usd"]
    assert paid["latency_ms"] > 0 and cached["latency_ms"] is None


def test_sample_depends_only_on_its_seed(task):
    def get_sample(seed):
        return list_tickets(
            task.run("runs", "show", task.run("score", "router", "--limit", 8, "--seed", seed)["run_id"])["rows"]
        )

    assert len(get_sample(0)) == 8
    assert get_sample(0) == get_sample(0) != get_sample(1)


def test_run_that_reaches_its_limit_is_stored_as_partial(task):
    output = "".join(task.run_text("score", "router", "--max-calls", 12, status=None))
    assert task.status != 0 and "artial" in output
    (run,) = task.run("runs", "list")["runs"]
    assert (run["scored"], run["planned"], run["stop_reason"]) == (12, 30, "max_calls")
    assert "artial" in task.run_text("runs", "list")[0]


def test_several_models_are_compared_without_a_proposal(task):
    result = task.run("score", "router", "--model", "task", "--model", "small", "--plot", "models.svg")
    assert [(run["model"], round(run["mean"], 2), run["cost_per_example_usd"]) for run in result["runs"]] == [
        ("openai/task", 0.67, pytest.approx(0.002)),
        ("openai/small", 0.33, pytest.approx(0.0002)),
    ]
    assert "openai/small" in (task.root / "models.svg").read_text()
    assert task.run("status")["waiting"] == []


def test_export_and_data_frame_have_the_same_rows(task):
    run_id = task.run("score", "router")["run_id"]
    task.run("runs", "show", run_id, "--failures", "--export", "failures.csv")
    exported = list(csv.DictReader((task.root / "failures.csv").read_text(encoding="utf-8-sig").splitlines()))
    with Workbench(task.root) as workbench:
        frame = workbench.runs.show(run_id, failures=True).to_pandas()
    assert len(exported) == 10
    assert [row["inputs.ticket"] for row in exported] == list(frame["inputs.ticket"])
    task.expect_error("runs", "show", run_id, "--export", "failures.csv", code="already_exists")


def test_every_kind_is_stored_and_none_shows_the_holdout(task):
    task.server.answer = lambda request, answer=task.server.answer: (
        f"```\n{FIXED_TEXT}\n```" if request.is_reflection else answer(request)
    )
    proposal_id = task.run("optimize", "router", "--max-calls", 300, "--no-demos")["proposal_id"]
    task.run("evaluate", proposal_id)
    runs = task.run("runs", "list")["runs"]
    assert [(run["kind"], run["proposal_id"]) for run in runs] == [
        ("evaluation", proposal_id),
        ("optimization", proposal_id),
    ]
    assert (runs[0]["source"], runs[0]["scored"], runs[0]["mean"]) == ("holdout", 60, 1)
    for run in runs:
        details = json.dumps(task.run("runs", "show", run["run_id"]))
        assert "Ticket validation" in details and "Ticket holdout" not in details
    assert not task.execute_sql("SELECT * FROM run_rows WHERE content LIKE ?", "%Ticket holdout%")
    task.run("score", "router", "--split", "holdout", status=2)


def test_forget_erases_the_rows_of_runs(task):
    run_id = task.run("score", "router")["run_id"]
    assert task.find_files_containing('Ticket validation refunds 1"')
    task.run("forget", "acme")
    assert task.find_files_containing('Ticket validation refunds 1"') == []
    assert len(task.run("runs", "show", run_id, "--failures")["rows"]) == 9


def test_comparison_leaves_out_relabelled_examples(task):
    first = task.run("score", "router")["run_id"]
    (row,) = task.run("dataset", "rows", "router", "--search", "validation refunds 4")["rows"]
    task.run("dataset", "edit", "router", row["example_id"], "--set", "queue=billing")
    comparison = task.run("runs", "compare", first, task.run("score", "router")["run_id"])
    assert (comparison["paired"], comparison["fixed"]) == (29, [])


def test_playground_stays_within_its_budget_and_stores_nothing(task):
    with Workbench(task.root) as workbench:
        example_ids = [row.example_id for row in workbench.datasets.rows("router", label="refunds", limit=3).rows]
        result = workbench.experiments.try_texts("router", {"main": FIXED_TEXT}, example_ids=example_ids, max_calls=6)
        assert [[row.score for row in column.rows] for column in result.columns] == [[0, 0, 0], [1, 1, 1]]
        partial = workbench.experiments.try_texts("router", {"main": "Another."}, example_ids=example_ids, max_calls=1)
        assert (partial.calls, partial.stop_reason) == (1, "max_calls")
        assert workbench.runs.list().runs == ()
