import os
import pty
import subprocess

from support.memory_project import REFUND_TICKET, UNRELATED_TICKET
from support.project import COMMAND


def teach_conflicting_lessons(memory_project, topic="bullet points"):
    return memory_project.teach(f"Always use {topic}."), memory_project.teach(f"Never use {topic}.")


def import_tied_labels(memory_project, ticket=REFUND_TICKET):
    labels = (("ada", "billing"), ("bob", "returns"))
    memory_project.project.trace(
        *({"ticket": ticket, "proposed": "sales", "accepted": queue, "person": person} for person, queue in labels)
    )
    memory_project.project.curate()


def answer_question(memory_project, question, option):
    return memory_project.project.run("train", "--answer", f"{question['query_id']}={option}")


def test_answering_neither_retracts_both_lessons(memory_project):
    lesson_ids = teach_conflicting_lessons(memory_project)
    answer_question(memory_project, memory_project.questions()[0], "neither")
    assert memory_project.get_lesson_states() == dict.fromkeys(lesson_ids, "retracted")


def test_answering_a_conflict_applies_the_selected_lesson(memory_project):
    preferred, discarded = teach_conflicting_lessons(memory_project)
    assert not memory_project.questions(person="bob")
    [question] = memory_project.questions()
    assert preferred in memory_project.project.expect_error(
        "train", "--answer", f"{question['query_id']}=nonsense", code="invalid_argument"
    )
    answer_question(memory_project, question, preferred)
    assert (
        memory_project.list_prior_ids(REFUND_TICKET),
        memory_project.get_lesson_states()[discarded],
        memory_project.questions(),
    ) == ([preferred], "superseded", [])


def test_two_lessons_can_be_marked_compatible(memory_project):
    lesson_ids = teach_conflicting_lessons(memory_project)
    answer_question(memory_project, *memory_project.questions(), "both")
    memory_project.teach("Always use bullet points.", "--days", 30)
    assert memory_project.list_prior_ids(REFUND_TICKET) == list(lesson_ids)


def test_conflict_resolved_by_rescope_creates_no_question(memory_project):
    for lesson in teach_conflicting_lessons(memory_project):
        memory_project.project.run("lesson", "rescope", lesson, "--project", lesson)
    assert not memory_project.questions()


def test_answering_a_tie_labels_the_input_for_all_users(memory_project):
    import_tied_labels(memory_project)
    [question] = memory_project.questions()
    answer_question(
        memory_project, question, next(name for name, label in question["options"].items() if "returns" in label)
    )
    assert not memory_project.questions(person="bob")
    memory_project.project.curate()
    assert [example["queue"] for example in memory_project.project.examples()] == ["returns"]


def test_answering_a_shadow_disagreement_adds_a_training_example(memory_project):
    project = memory_project.project
    prompts = memory_project.connect_runtime()
    prompts.record(prompts.get("router"), {"ticket": REFUND_TICKET}, {"queue": "sales"})
    project.run("shadow", project.propose("Route it well."))
    [question] = memory_project.questions()
    assert question["options"] == {"active": '"sales"', "candidate": '"queue-a"'}
    answer_question(memory_project, question, "candidate")
    project.curate()
    assert [(example["queue"], example["split"]) for example in project.examples()] == [("queue-a", "train")]
    assert not memory_project.questions(person="bob")


def test_lesson_with_three_acceptances_is_offered_for_sharing(memory_project):
    memory_project.teach("Be kind.")
    for number in range(3):
        assert not memory_project.questions()
        memory_project.project.run(
            "trace", "add", "router", "--call", memory_project.call(f"t{number}"), "--decision", "accept"
        )
    proposal = answer_question(memory_project, *memory_project.questions(), "share")["proposal_id"]
    assert [pending["proposal_id"] for pending in memory_project.project.run("status")["waiting"]] == [proposal]
    assert not memory_project.list_prior_ids(UNRELATED_TICKET, person="bob")


def test_queue_shows_ten_questions_per_day_in_score_order(memory_project):
    import_tied_labels(memory_project)
    for number in range(11):
        teach_conflicting_lessons(memory_project, f"style {number}")
    result = memory_project.project.run("train")
    assert ([question["query_kind"] for question in result["questions"]], result["later"]) == (["conflict"] * 10, 2)
    memory_project.project.run("train", "--dismiss", result["questions"][0]["query_id"])
    assert memory_project.questions() == result["questions"][1:]


def test_conformance_dismiss_changes_no_learned_state(memory_project):
    project = memory_project.project
    teach_conflicting_lessons(memory_project)
    import_tied_labels(memory_project)

    def snapshot_state():
        return (
            memory_project.lessons(),
            memory_project.priors(REFUND_TICKET),
            project.curate(),
            project.run("log"),
            project.run("experience", "patterns"),
        )

    questions = memory_project.questions()
    before = snapshot_state()
    for question in questions:
        project.run("train", "--dismiss", question["query_id"])
    assert (snapshot_state(), memory_project.questions()) == (before, [])
    project.execute_sql("UPDATE questions SET shown_on = '2020-01-01'")
    assert len(memory_project.questions()) == 2


def test_conformance_suppressed_question_or_kind_is_never_shown(memory_project):
    project = memory_project.project
    teach_conflicting_lessons(memory_project)
    [question] = memory_project.questions()
    project.run("train", "--suppress", question["query_id"])
    project.run("train", "--suppress", "tied_labels")
    import_tied_labels(memory_project)
    memory_project.call(REFUND_TICKET)
    project.execute_sql("UPDATE questions SET shown_on = '2020-01-01'")
    assert project.run("train") | {"next": None} == {"questions": [], "later": 0, "next": None}
    project.expect_error("train", "--answer", f"{question['query_id']}=both", code="question_not_found")
    assert len(memory_project.questions(person="bob")) == 1


def test_interactive_session_answers_and_dismisses_questions(memory_project):
    (preferred, _), _, _ = (teach_conflicting_lessons(memory_project, topic) for topic in ("lists", "tables", "links"))
    controller_fd, terminal_fd = pty.openpty()
    environment = os.environ | {"PROMPTWARD_USER": "ada"}
    with subprocess.Popen(
        [*COMMAND, "train"], cwd=memory_project.project.root, stdin=terminal_fd, stdout=terminal_fd, env=environment
    ):
        os.write(controller_fd, f"what\n{preferred}\ndismiss\nquit\n".encode())
    assert (memory_project.list_prior_ids(REFUND_TICKET), len(memory_project.questions())) == ([preferred], 1)


def test_answer_is_refused_if_the_options_changed_since_they_were_shown(memory_project):
    import_tied_labels(memory_project)
    [question] = memory_project.questions()
    memory_project.project.trace(
        {"ticket": REFUND_TICKET, "proposed": "sales", "accepted": "accounts", "person": "ada"}
    )
    memory_project.project.expect_refusal("train", "--answer", f"{question['query_id']}=1", code="concurrent_change")
    [changed] = memory_project.questions()
    assert (changed["query_id"], changed["options"] != question["options"]) == (question["query_id"], True)
    assert answer_question(memory_project, changed, "1")["state"] == "answered"
