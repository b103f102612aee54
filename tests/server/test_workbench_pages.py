"""Runs, the dataset, the playground, labelling and staged releases, in Chromium at phone width."""

import threading
from contextlib import closing

import pytest
from playwright.sync_api import expect

from promptward import runtime
from support.browser import assert_fits_viewport, assert_page_contains
from support.confused_task import FIXED_TEXT, answer, start_task

pytestmark = pytest.mark.slow


@pytest.fixture
def task(project):
    return start_task(project)


@pytest.fixture
def page(task, open_signed_in_page):
    page = open_signed_in_page(task, width=375)
    page.goto(f"{page.home}prompts/router")
    return page


def click(page, name, role="button"):
    assert_fits_viewport(page)
    page.get_by_role(role, name=name).last.click()


def test_score_filter_failures_and_compare(task, page):
    click(page, "Runs", "link")
    click(page, "Score…", "link")
    assert_page_contains(page, "Up to 30 calls")
    assert task.server.requests == []
    click(page, "Start 30 calls")
    assert_page_contains(page, "10 failures")
    click(page, "10 of shipping predicted as shipping", "link")
    expect(page.locator("#rows .input", has_text="Ticket")).to_contain_text(["shipping"] * 10)

    task.run("score", "router", "--text-file", task.write("fixed.txt", FIXED_TEXT))
    page.goto(f"{page.home}runs")
    for run_id in ("run-1", "run-2"):
        page.get_by_label(f"Select {run_id}").check()
    click(page, "Compare the selected runs")
    assert_page_contains(page, "Ticket validation shipping 2")
    page.get_by_text("Quality against cost and latency").click()
    expect(page.locator("main img")).not_to_have_js_property("naturalWidth", 0, timeout=60_000)
    assert_fits_viewport(page)

    page.goto(f"{page.home}prompts/router/dataset?split=validation")
    page.get_by_role("link", name="Edit").first.click()
    assert_page_contains(page, "Latest score: 100%. Runs: run-2, run-1")
    assert_fits_viewport(page)


@pytest.mark.thorough
def test_optimization_is_stopped_and_started_again(task, page):
    may_answer = threading.Event()

    def answer_when_allowed(request):
        may_answer.wait(60)
        return f"```\n{FIXED_TEXT}\n```" if request.is_reflection else answer(request)

    task.server.answer = answer_when_allowed
    page.goto(start_url := f"{page.home}prompts/router/start?kind=optimize")
    click(page, "Start 400 calls")
    expect(page.get_by_role("progressbar")).to_be_visible()
    click(page, "Stop")
    assert_page_contains(page, "was stopped")
    may_answer.set()
    page.goto(start_url)
    click(page, "Start 400 calls")
    assert_page_contains(page, "Candidates")
    click(page, "Review p-", "link")
    assert_page_contains(page, "Up to ")


def test_dataset_upload_search_edit_and_delete(task, page):
    click(page, "Dataset", "link")
    page.get_by_text("Upload examples…").click()
    content = "ticket;queue;split\nWo bleibt die Rückzahlung?;billing;train\n".encode("utf-8-sig")
    page.get_by_label("A CSV").set_input_files({"name": "neu.csv", "mimeType": "text/csv", "buffer": content})
    click(page, "Upload")
    assert_page_contains(page, "neu.csv: 1 added")
    page.get_by_label("Contains").fill("Rückzahlung")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Edit")).to_have_count(1)
    click(page, "Edit", "link")
    page.get_by_label("queue, the label").fill("refunds")
    click(page, "Save")
    assert_page_contains(page, "Saved.")
    (row,) = task.run("dataset", "rows", "router", "--search", "Rückzahlung")["rows"]
    assert row["expected"] == {"queue": "refunds"}

    task.run("dataset", "edit", "router", row["example_id"], "--set", "queue=shipping")
    example_url = page.url
    for expected_message in ("has changed since it was shown", "Deleted 1 example"):
        page.get_by_text("Delete…").click()
        click(page, "Delete this example")
        assert_page_contains(page, expected_message)
        page.goto(example_url)


def test_playground_saves_an_example_and_proposes_the_text(task, page):
    click(page, "Playground", "link")
    page.get_by_label("The prompt").fill(FIXED_TEXT)
    page.get_by_role("textbox", name="ticket", exact=True).fill("Typed by hand refunds 7")
    page.get_by_label("openai/task").check()
    page.get_by_label("openai/small").check()
    click(page, "Run beside the active release")
    expect(page.locator("#results .side > .prose")).to_have_text(["billing", "refunds", "billing"], timeout=60_000)
    page.get_by_text("Save as an example…").nth(1).click()
    click(page, "Save to the training split")
    assert_page_contains(page, "Saved as a training example.")
    (row,) = task.run("dataset", "rows", "router", "--search", "Typed")["rows"]
    assert (row["expected"], row["split"]) == ({"queue": "refunds"}, "train")

    page.get_by_text("Propose this text…").click()
    page.get_by_label("Why?").fill("Refunds were misrouted")
    click(page, "Open a proposal")
    assert_page_contains(page, "It needs evaluation and approval.")
    assert task.run("prompt", "show", "router", "--version", "1.1.0")["text"] == FIXED_TEXT
    assert task.live["prompt_version"] == "1.0.0"


def test_labelling_by_keyboard(bare_router, open_signed_in_page):
    with closing(runtime.connect(bare_router.root)) as prompts:
        for ticket in ("Where is my parcel?", "I was billed twice", "Cancel the plan"):
            prompts.record(prompts.get("router"), {"ticket": ticket}, {"queue": "sales"})
    page = open_signed_in_page(bare_router, width=375)
    page.goto(f"{page.home}prompts/router/label")

    def press_key(key, expected_text):
        with page.expect_navigation():
            page.keyboard.press(key)
        assert_page_contains(page, expected_text)
        assert_fits_viewport(page)

    def count_examples():
        return bare_router.execute_sql("SELECT count(*) FROM examples")[0][0]

    press_key("d", "3 left")
    press_key("y", "Labelled.")
    assert count_examples() == 1
    press_key("u", "3 left")
    assert count_examples() == 0
    press_key("s", "2 left")
    page.keyboard.type("obilling")
    press_key("Enter", "1 left")
    assert bare_router.execute_sql("SELECT count(*) FROM examples WHERE content LIKE ?", '%"queue":"billing"%') == [
        (1,)
    ]


def test_staging_then_a_canary_that_is_widened_and_stopped(task, page):
    page.goto(f"{page.home}proposals/{task.propose(FIXED_TEXT)}")
    click(page, "Send it to staging first", "link")
    click(page, "Evaluate")
    click(page, "Approve for staging")
    click(page, "Activate in staging")
    click(page, "Promote to production…", "link")
    assert task.run("prompt", "show", "router", "--env", "staging")["prompt_version"] == "1.1.0"
    assert task.live["prompt_version"] == "1.0.0"
    click(page, "Evaluate")
    click(page, "Approve for production")
    for summary, percent in (("Start as a canary…", "10"), ("Increase the canary's percentage…", "50")):
        page.get_by_text(summary).click()
        page.get_by_label("Percent of calls").fill(percent)
        click(page, "Set the percentage in production")
        assert_page_contains(page, f"canary at {percent}%")
    page.get_by_text("Stop the canary…").click()
    page.get_by_label("Why stop it?").fill("Complaints")
    click(page, "Stop the canary in production")
    assert_page_contains(page, "Complaints")
    assert task.run("review", "p-2")["canary_percent"] is None


def test_form_that_is_submitted_twice_acts_once(task, page):
    page.goto(f"{page.home}prompts/router/start")
    submit_twice = """form => Promise.all([1, 2].map(() =>
        fetch(form.action, {method: "POST", body: new URLSearchParams(new FormData(form))}).then(reply => reply.ok)))"""
    assert page.locator("main form[method=post]").evaluate(submit_twice) == [True, True]
    assert task.execute_sql("SELECT count(*) FROM jobs") == [(1,)]
