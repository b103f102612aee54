import json
from datetime import UTC, datetime, timedelta

import pytest

from support.memory_project import REFUND_TICKET, MemoryProject

RULE = "Refunds go to billing."
TWO_TASKS = (("ada", "one"), ("bob", "two"))
RESTRICTED = ("--privacy", "restricted")


@pytest.fixture
def memory_project(project):
    return MemoryProject(project, review_days=0)


def run_review(memory_project, *flags, **options):
    return memory_project.project.run("experience", "review", *flags, **options)


def list_experiences(memory_project, *flags, **options):
    return memory_project.project.run("experience", "list", *flags, **options)


def grant_restricted_access(memory_project, *people):
    memory_project.project.write("governance/policy.toml", f"[privacy]\nrestricted_readers = {json.dumps(people)}")
    memory_project.project.release(memory_project.project.run("policy", "propose")["proposal_id"])


def test_experience_requires_a_person_a_reason_and_an_execution(memory_project):
    edit = {"proposed": "sales", "accepted": "billing", "reason": RULE, "person": "ada"}
    incomplete_traces = [{"ticket": name, **edit, name: None} for name in ("person", "reason", "proposed")]
    non_human_traces = [
        {"ticket": kind, **edit, "evidence_class": kind} for kind in ("llm_self_critique", "user_attention_weak_signal")
    ]
    memory_project.project.trace(*incomplete_traces, *non_human_traces)
    memory_project.teach(RULE)
    assert list_experiences(memory_project)["experiences"] == []


def test_feedback_creates_one_immutable_typed_experience(memory_project):
    prompts = memory_project.connect_runtime()
    prompts.correct(
        prompts.record(prompts.get("router"), {"ticket": "d"}, error="cut off"), "billing", RULE, person="ada"
    )
    feedback = {"proposed": "sales", "reason": RULE, "person": "ada"}
    rows = [
        {"ticket": "a", "accepted": "billing"},
        {"ticket": "b", "decision": "reject"},
        {"ticket": "c", "decision": "accept"},
    ]
    memory_project.project.trace(*(row | feedback for row in rows))
    first = list_experiences(memory_project)["experiences"]
    assert {experience["experience_type"] for experience in first} == {"rework", "failure", "success", "exception"}
    assert all(
        experience["feedback_digest"] and experience["authorization_id"] and experience["trace_id"]
        for experience in first
    )
    assert not any(experience["binding"] or experience["policy_change_permitted"] for experience in first)
    memory_project.project.trace(*(row | feedback for row in rows))
    run_review(memory_project)
    assert list_experiences(memory_project)["experiences"] == first


def test_type_reflects_the_circumstances_of_a_correction(memory_project):
    prompts = memory_project.connect_runtime()

    def correct(ticket, person="ada", **options):
        call_id = prompts.record(prompts.get("router"), {"ticket": ticket}, {"queue": "sales"})
        return prompts.correct(call_id, "billing", RULE, person=person, **options)

    expected = {
        correct("a"): "rework",
        correct("a"): "repeated-question",
        correct("a", person="bob"): "rework",
        correct("b", moment="post_run_correction"): "workaround",
    }
    memory_project.teach(RULE)
    expected[prompts.correct(memory_project.call("c"), "billing", RULE, person="ada")] = "pattern-mismatch"
    experiences = list_experiences(memory_project)["experiences"]
    assert {experience["call_id"]: experience["experience_type"] for experience in experiences} == expected


def test_repetition_within_one_authorization_creates_no_candidate(memory_project):
    memory_project.import_corrections(
        RULE, ("ada", "one"), ("ada", "two"), ("Ada@example.com", "three"), group="one task"
    )
    assert run_review(memory_project)["candidate_ids"] == []
    memory_project.import_corrections("Say it twice.", ("ada", "refund please"), ("ada", "Refund please."))
    memory_project.import_corrections(RULE, ("ada", "another task"))
    [candidate] = run_review(memory_project)["candidate_ids"]
    support = memory_project.lessons()[candidate]["record"]["support"]
    assert (len(support["experience_ids"]), len(support["authorization_ids"])) == (4, 2)


def test_equivalent_reasons_support_one_candidate(memory_project):
    memory_project.import_corrections(RULE, TWO_TASKS[0])
    memory_project.import_corrections("  refunds GO to billing!", TWO_TASKS[1], accepted=None, decision="reject")
    memory_project.import_corrections("Something else.", ("cyd", "three"))
    [candidate] = run_review(memory_project)["candidate_ids"]
    memory_project.import_corrections(RULE, ("eve", "four"))
    assert run_review(memory_project)["candidate_ids"] == [candidate]
    assert list(memory_project.lessons()) == [candidate]
    assert len(memory_project.lessons()[candidate]["record"]["support"]["experience_ids"]) == 3
    assert run_review(memory_project)["candidate_ids"] == []


def test_candidates_are_separated_by_prompt_and_privacy_class(memory_project):
    project = memory_project.project
    project.release(project.new(name="second"))
    memory_project.import_corrections(RULE, TWO_TASKS[0])
    memory_project.import_corrections(RULE, TWO_TASKS[1], flags=("--privacy", "public"))
    edit = ("--input", "ticket=x", "--proposed", "queue=a", "--accepted", "queue=b", "--reason", RULE)
    project.run("trace", "add", "second", *edit, person="cyd")
    review = run_review(memory_project)
    assert (review["reviewed"], review["candidate_ids"]) == (3, [])


def test_candidate_has_no_effect_until_proposed_and_approved(memory_project):
    project = memory_project.project
    memory_project.import_corrections(RULE, *TWO_TASKS)
    review = run_review(memory_project)
    [candidate] = review["candidate_ids"]
    support = memory_project.lessons()[candidate]["record"]["support"]
    assert not (review["binding"] or review["policy_change_permitted"] or support["authorizes_execution"])
    assert support["requires"] == ["proposal", "approval"]
    assert (memory_project.list_prior_ids(REFUND_TICKET), project.run("status")["waiting"]) == ([], [])
    project.expect_refusal("lesson", "rescope", candidate, code="proposal_required")
    proposal = project.run("lesson", "share", candidate)["proposal_id"]
    assert memory_project.list_prior_ids(REFUND_TICKET) == []
    memory_project.release_unproven(proposal)
    assert (memory_project.list_prior_ids(REFUND_TICKET, person="eve"), memory_project.get_lesson_states()) == (
        [candidate],
        {candidate: "shared"},
    )


def test_review_is_refused_for_seven_days_and_reports_its_due_time(memory_project):
    memory_project.configure()
    run_review(memory_project)
    memory_project.import_corrections(RULE, *TWO_TASKS)
    assert run_review(memory_project)["cursor"] == 2
    memory_project.import_corrections(RULE, ("cyd", "three"))
    memory_project.project.expect_refusal("experience", "review", code="review_not_due")
    state = list_experiences(memory_project)
    assert (state["cursor"], state["unseen"]) == (2, 1)
    assert timedelta(days=6.9) < datetime.fromisoformat(state["next_due"]) - datetime.now(UTC) <= timedelta(days=7)
    assert run_review(memory_project, "--privacy", "public")["cursor"] == 3  # another profile has its own cadence


def test_stale_cursor_is_refused_and_one_concurrent_review_succeeds(memory_project):
    memory_project.import_corrections(RULE, *TWO_TASKS)
    assert "at 0" in memory_project.project.expect_refusal(
        "experience", "review", "--cursor", 1, code="concurrent_change"
    )
    assert not memory_project.lessons()
    processes = [memory_project.project.spawn("experience", "review", "--cursor", 0) for _ in range(2)]
    results = [json.loads(process.communicate()[0]) for process in processes]
    assert sorted(result.get("reviewed", -1) for result in results) == [-1, 2]
    assert len(memory_project.lessons()) == 1


def test_restricted_feedback_requires_a_redaction_envelope_and_a_grant(memory_project):
    project = memory_project.project
    memory_project.import_corrections("Write to zeb@example.com first.", *TWO_TASKS, flags=RESTRICTED, redacted=True)
    assert "restricted_readers" in project.expect_refusal("experience", "review", *RESTRICTED, code="permission_denied")
    grant_restricted_access(memory_project, "ada")
    assert list_experiences(memory_project, *RESTRICTED)["experiences"] == []
    project.run("trace", "redact", "router")
    assert {
        experience["redaction_state"] for experience in list_experiences(memory_project, *RESTRICTED)["experiences"]
    } == {"enveloped"}
    [candidate] = run_review(memory_project, *RESTRICTED)["candidate_ids"]
    project.run("trace", "redact", "router", "--remove", "first")
    assert not any(word in memory_project.lessons(*RESTRICTED)[candidate]["rule"] for word in ("zeb@", "first"))
    for arguments in (["lesson", "list"], ["experience", "list"], ["experience", "review"]):
        project.expect_refusal(*arguments, *RESTRICTED, person="bob", code="permission_denied")
        assert "Write to" not in project.run_text(*arguments, "--json")[0]
    assert not memory_project.questions()
    project.expect_error("lesson", "share", candidate, person="bob", code="memory_not_found")
    assert "restricted" in project.expect_refusal("lesson", "share", candidate, code="lesson_not_shareable")


def test_internal_profile_skips_restricted_experiences_without_consuming_them(memory_project):
    grant_restricted_access(memory_project, "ada")
    memory_project.import_corrections(RULE, *TWO_TASKS, flags=RESTRICTED)
    memory_project.project.run("trace", "redact", "router")
    internal_review = run_review(memory_project, person="bob")
    assert (
        internal_review["cursor"],
        internal_review["reviewed"],
        internal_review["filtered"],
        internal_review["candidate_ids"],
    ) == (2, 0, 2, [])
    restricted_review = run_review(memory_project, *RESTRICTED)
    assert (
        restricted_review["previous_cursor"],
        restricted_review["reviewed"],
        len(restricted_review["candidate_ids"]),
    ) == (0, 2, 1)


def test_retention_marks_after_180_days_and_deletes_nothing(memory_project):
    for pair, days in zip(TWO_TASKS, (181, 179), strict=True):
        memory_project.import_corrections(RULE, pair, at=(datetime.now(UTC) - timedelta(days=days)).isoformat())
    assert len(run_review(memory_project)["candidate_ids"]) == 1
    assert [experience["retention_eligible"] for experience in list_experiences(memory_project)["experiences"]] == [
        False,
        True,
    ]


def test_forget_removes_customer_text_from_a_candidate(memory_project):
    memory_project.import_corrections(RULE.upper(), ("cyd", "three"), customer="zeb")
    memory_project.import_corrections(RULE, *TWO_TASKS)
    run_review(memory_project)
    memory_project.project.run("forget", "zeb")
    assert not memory_project.project.find_files_containing(RULE.upper())
    assert [lesson["rule"] for lesson in memory_project.lessons().values()] == [RULE]


def test_input_added_to_the_holdout_supports_no_candidate(memory_project):
    project = memory_project.project
    memory_project.import_corrections(RULE, *TWO_TASKS)
    assert len(list_experiences(memory_project)["experiences"]) == 2
    project.run("dataset", "import", "router", project.write("h.csv", "ticket,queue,split\none,billing,holdout\n"))
    assert run_review(memory_project)["candidate_ids"] == []


def test_feedback_reversed_by_its_author_supports_no_candidate(memory_project):
    memory_project.import_corrections(RULE, *TWO_TASKS)
    [candidate] = run_review(memory_project)["candidate_ids"]
    memory_project.project.trace({"ticket": "one", "proposed": "sales", "decision": "accept", "person": "ada"})
    run_review(memory_project)
    assert memory_project.get_lesson_states() == {candidate: "retracted"}
    memory_project.import_corrections(RULE, ("cyd", "three"))
    run_review(memory_project)
    assert memory_project.get_lesson_states() == {candidate: "candidate"}
