"""The main paths, in Chromium."""

import pytest
from playwright.sync_api import expect

from support.browser import activate_by_keyboard, assert_fits_viewport, assert_page_contains
from support.project import SEED

pytestmark = pytest.mark.slow
MARKUP = '</pre><img src=x onerror="document.title=1"><script>alert(1)</script> {{7*7}} \u202e'


def test_by_keyboard_from_a_proposal_to_a_release_and_back(router, open_signed_in_page):
    router.set_policy(slices={"urgent": {"where": {"queue": "queue-a"}, "max_drop": 1}})
    router.propose(router.build_prompt_with_rules(20).replace("the ticket", "each ticket"))
    page = open_signed_in_page(router)
    assert "token" not in page.url
    activate_by_keyboard(page, "router 1.1.0")
    expect(page.locator("del")).to_have_text("the")
    expect(page.locator("ins").first).to_have_text("each")
    activate_by_keyboard(page, "Evaluate")
    assert_page_contains(page, "Yes: proved better.")
    for part in ("What got worse", "What got better", "urgent", "Tokens", "Approval: 1 needed"):
        assert_page_contains(page, part)
    zero, interval = (
        page.locator(f"svg .{name}").evaluate("line => line.x1.baseVal.value") for name in ("zero", "range")
    )
    assert zero < interval
    activate_by_keyboard(page, "Approve for production")
    assert_page_contains(page, "Approved by ada")
    activate_by_keyboard(page, "Activate in production")
    assert_page_contains(page, "router 1.1.0 is active")
    assert router.live["prompt_version"] == "1.1.0"

    activate_by_keyboard(page, "History")
    page.get_by_label("Why?").fill("Complaints")
    page.keyboard.press("Enter")
    assert_page_contains(page, "Rolled back: router 1.0.0 is live")
    assert router.live["text"] == SEED

    router.run("withdraw", "router", "--reason", "Still wrong")
    page.reload()
    assert_page_contains(page, "ada withdrew it: Still wrong")
    expect(page.get_by_label("To version")).to_have_value("")


def test_a_stale_page_cannot_approve(bare_router, open_signed_in_page):
    proposal = bare_router.propose("Second.")
    bare_router.run("evaluate", proposal, status=3)
    page = open_signed_in_page(bare_router)
    page.get_by_role("link", name="router 1.1.0").click()
    page.get_by_label("Why accept it").fill("A typo")
    bare_router.release_unproven("Third.")
    bare_router.run("evaluate", proposal, status=3)
    page.get_by_role("button", name="Approve unproven").click()
    assert_page_contains(page, "it was against 1.0.0, and 1.2.0 is now active")
    page.goto(f"{page.home}proposals/{proposal}")
    page.get_by_text("Reject…").click()
    page.get_by_label("Why?").fill("Overtaken")
    page.keyboard.press("Enter")
    assert_page_contains(page, "You have rejected it.")
    assert bare_router.run("review", proposal)["approval_status"] == "rejected"


def test_stale_forms_change_nothing_and_reject_names_its_scope(memory_project, open_signed_in_page):
    project = memory_project.project
    ticket = {"ticket": "A refund, please.", "proposed": "sales"}
    project.trace(ticket | {"accepted": "billing", "person": "ada"}, ticket | {"accepted": "returns", "person": "bob"})
    project.curate()
    page = open_signed_in_page(project, width=360)
    page.goto(f"{page.home}training")
    project.trace(ticket | {"accepted": "accounts", "person": "ada"})
    memory_project.questions()  # as another tab would
    page.get_by_role("button", name="billing").click()
    assert_page_contains(page, "have changed since they were shown")
    assert_fits_viewport(page)
    assert len(memory_project.questions()) == 1

    proposal = project.propose("Second.")
    project.run("evaluate", proposal, status=3)
    project.run(*project.build_approve_arguments(proposal, "--accept-unproven", "a typo"))
    page.goto(f"{page.home}proposals/{proposal}")
    project.run("activate", proposal, "--percent", 5, person="bob")
    page.get_by_role("button", name="Activate").click()
    assert_page_contains(page, "bob has set its canary to 5% of calls")
    assert project.live["prompt_version"] == "1.0.0"
    page.goto(f"{page.home}proposals/{proposal}")
    page.get_by_role("button", name="Promote to all calls").click()
    assert_page_contains(page, "router 1.1.0 is active")

    page.goto(f"{page.home}proposals/{project.propose('Third.')}?env=staging")
    page.get_by_text("Reject in every environment…").click()
    page.get_by_label("Why?").fill("Too short")
    assert_fits_viewport(page)
    page.get_by_role("button", name="Reject in every environment").click()
    assert_page_contains(page, "You have rejected it in every environment.")


def test_markup_is_escaped_and_every_page_fits_a_narrow_viewport(improver_project, open_signed_in_page):
    project = improver_project.project
    long_word = "x" * 300
    rows = [
        {"ticket": f"{MARKUP} {long_word} {index}", "queue": MARKUP, "split": split}
        for index, split in enumerate(["validation", "holdout"])
    ]
    project.run("dataset", "import", "router", project.write_jsonl("rows.jsonl", rows))
    improver_project.record_traffic(100, 30, to=MARKUP, reason=MARKUP)
    improver_project.script_diagnosis(
        lambda request: MARKUP if "img" in request.system else "<b>no</b>", diagnosis=MARKUP, new_text=MARKUP
    )
    improver_project.diagnose(improver_project.scan()["raised"][0]["issue_id"])
    text = project.write("new.txt", f"{MARKUP[:-1]} {long_word}".replace("{{7*7}}", ""))
    proposal = project.run("propose", "router", "--text-file", text, "--reason", MARKUP)["proposal_id"]
    project.run("evaluate", proposal, status=3)
    project.run("teach", "--every-prompt", MARKUP, "--verbatim")
    project.run("casebook", "add", "acme", "--guidance", MARKUP)
    page = open_signed_in_page(project, width=360)
    run_id = project.run("score", "router")["run_id"]
    paths = [f"proposals/{proposal}", f"runs/{run_id}", "prompts/router", "prompts/router/dataset?split=validation"]
    for path in ("", *paths, "prompts/router/playground", "training", "improver"):
        page.goto(page.home + path)
        assert_page_contains(page, MARKUP[:-1] + "\\u202e")
        assert page.locator("main img, main script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_in_signed_mode_the_page_shows_the_command_and_takes_a_signature(bare_router, open_signed_in_page, keys):
    bare_router.release(bare_router.run("reviewer", "add", "bob", keys / "bob.pub")["proposal_id"])
    proposal = bare_router.propose("Second.")
    digest = bare_router.run("evaluate", proposal, status=3)["digest"]
    page = open_signed_in_page(bare_router)
    page.get_by_role("link", name="router 1.1.0").click()
    assert_page_contains(page, f"promptward approve {proposal} --digest {digest[:12]} --key")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    page.get_by_text("Or sign on your own machine").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download this review").click()
    download.value.save_as(bare_router.root / "review.json")
    signed = bare_router.run("sign", "review.json", "--key", keys / "bob", "--digest", digest, "--accept-unproven", "x")
    page.get_by_label("The .sig file").set_input_files(bare_router.root / signed["signature"])
    page.get_by_role("button", name="Add the signature").click()
    assert_page_contains(page, "Signed by bob")
    page.get_by_role("button", name="Activate").click()
    page.get_by_role("link", name="History").click()
    assert_page_contains(page, "promptward rollback router --reason TEXT --key")


def test_training_and_signing_out(memory_project, open_signed_in_page):
    for queue in ("billing", "sales"):
        memory_project.teach(f"Refunds go to {queue}.", "--sets", f"queue={queue}")
    page = open_signed_in_page(memory_project.project)
    activate_by_keyboard(page, "Training")
    page.get_by_role("button", name="Refunds go to billing.").click()
    assert_page_contains(page, "No questions today.")
    assert memory_project.get_lesson_states() == {"l-1": "active", "l-2": "superseded"}
    page.get_by_text("Share…").click()
    page.get_by_role("button", name="Propose as a shared lesson").click()
    assert_page_contains(page, "This proposal would share l-1.")
    activate_by_keyboard(page, "Sign out")
    page.goto(f"{page.home}training")
    page.get_by_label("Your token").fill(
        memory_project.project.run("token", "create", "bob", "--role", "engineer")["token"]
    )
    page.keyboard.press("Enter")
    assert_page_contains(page, "Lessons 0")


@pytest.mark.thorough
def test_the_improver_from_a_scan_to_a_proposal(improver_project, open_signed_in_page):
    improver_project.record_traffic(100, 30, to="billing", reason="Refunds go to billing.")
    page = open_signed_in_page(improver_project.project)
    activate_by_keyboard(page, "Improver")
    page.get_by_role("button", name="Scan now").click()
    assert_page_contains(page, "Repeated user correction")
    page.get_by_role("button", name="Diagnose").click()
    assert_page_contains(page, "The prompt never says where refunds go.")
    page.get_by_role("button", name="Accept").click()
    assert_page_contains(page, "a machine's candidate")
