import json
import time

import dspy
import pytest

from support import judges as judging
from support.memory_project import PROGRAM, REFUND_TICKET, SIMILAR_TICKET, UNRELATED_TICKET, MemoryProject
from support.model_server import ErrorReply

RULE = "Refunds go to billing."
COMPILER_REASON = "Persuasive means answering every issue."


def correct_outcome_compiler(memory_project):
    """Correct one call with `COMPILER_REASON`, and return the lesson."""
    project = memory_project.project
    judging.install_starter_prompts(project, "outcome_compiler_main")
    plan = {"explanation": "x", "criteria": [], "guidance": [], "questions": [], "status": "compiled"}
    memory_project.server.answer = lambda request: json.dumps(plan)
    call = compile_outcome(project, "the most persuasive opposition brief")
    edit = ("--call", call, "--accepted", "status=needs_clarification", "--reason", COMPILER_REASON)
    return project.run("trace", "add", "outcome_compiler_main", *edit)["lesson"]


def compile_outcome(project, outcome):
    return project.run("run", "outcome_compiler_main", "--input", f"outcome={outcome}")["call_id"]


def test_conformance_outcome_compiler_correction_becomes_a_direct_instruction(memory_project):
    lesson = correct_outcome_compiler(memory_project)
    assert (lesson["original_user_text"], lesson["authority_class"]) == (COMPILER_REASON, "user_correction")


def test_conformance_direct_instruction_is_in_a_later_similar_prompt(memory_project):
    correct_outcome_compiler(memory_project)
    compile_outcome(memory_project.project, "a persuasive opposition brief to the motion")
    assert COMPILER_REASON in memory_project.server.requests[-1].last
    compile_outcome(memory_project.project, "a cheerful birthday card")
    assert COMPILER_REASON not in memory_project.server.requests[-1].last


def test_conformance_network_eligibility_defaults_to_user_private(memory_project):
    project = memory_project.project
    project.configure(learning={"similarity": "lexical"}, mlflow={"enabled": True})
    lesson = memory_project.teach(RULE, person="ada@example.com")
    assert memory_project.lessons(person="ada@example.com")[lesson]["record"]["scope"]["use_scope"] == "user_private"
    assert RULE in memory_project.get_sent_messages(UNRELATED_TICKET, person="ADA@example.com")
    for other in ("bob", "ada", "ada@elsewhere.example"):
        assert RULE not in memory_project.get_sent_messages(REFUND_TICKET, person=other)
        assert not memory_project.lessons(person=other)
        project.expect_error("lesson", "retract", lesson, "--reason", "x", person=other, code="memory_not_found")
    assert RULE not in str(memory_project.connect_runtime().get("router").messages(ticket=REFUND_TICKET))
    assert RULE not in (project.root / "governance/releases.json").read_text() + project.run_text("log")[0]
    assert RULE not in str(project.execute_sql("SELECT content FROM blobs UNION SELECT content FROM outbox"))
    assert RULE not in str(project.execute_sql("SELECT content FROM calls"))


def test_evaluation_excludes_private_lessons(project):
    memory_project = MemoryProject(project, sizes=(5, 5, 10))
    memory_project.teach(RULE)
    project.run("score", "router")
    project.run("evaluate", project.propose(project.build_prompt_with_rules(3)), status=None)
    assert memory_project.server.requests
    assert not any(RULE in str(request.body) for request in memory_project.server.requests)


def test_lesson_with_an_example_is_only_for_similar_inputs(memory_project):
    by_text = memory_project.teach(RULE, "--like", REFUND_TICKET)
    by_call = memory_project.teach("Say when we open.", "--call", memory_project.call(UNRELATED_TICKET))
    assert memory_project.list_prior_ids(SIMILAR_TICKET) == [by_text]
    assert memory_project.list_prior_ids("What are your hours today?") == [by_call]
    assert memory_project.list_prior_ids("My password is lost") == []


def test_global_lesson_applies_to_every_prompt_that_opts_in(memory_project):
    project = memory_project.project
    project.release(project.new(name="second", program=PROGRAM))
    project.release(project.new(name="third"))
    project.run("teach", "--every-prompt", "Be brief.")
    for name, expected in (("router", True), ("second", True), ("third", False)):
        project.run("run", name, "--input", "ticket=hello")
        assert ("Be brief." in memory_project.server.requests[-1].last) == expected
    assert "priors = true" in project.run_text("teach", "third", RULE)[1]


def test_opting_in_without_lessons_changes_no_message(memory_project):
    project = memory_project.project
    project.release(project.new(name="plain"))
    prompts = memory_project.connect_runtime()
    assert prompts.get("router").messages(ticket=REFUND_TICKET) == prompts.get("plain").messages(ticket=REFUND_TICKET)


def test_lesson_can_be_superseded_retracted_or_expire_and_stays_listed(memory_project):
    project = memory_project.project
    old = memory_project.teach("Refunds go to sales.")
    new = memory_project.teach(RULE, "--supersedes", old)
    retracted = memory_project.teach("Shout.")
    expiring = memory_project.teach("Mention the sale.", "--days", 1e-6)
    project.run("lesson", "retract", retracted, "--reason", "rude")
    time.sleep(0.1)
    assert memory_project.get_lesson_states() == {
        old: "superseded",
        new: "active",
        retracted: "retracted",
        expiring: "stale",
    }
    assert memory_project.list_prior_ids(REFUND_TICKET) == [new]
    project.run("lesson", "rescope", expiring, "--days", 30)
    assert memory_project.list_prior_ids(REFUND_TICKET) == [new, expiring]
    assert "retracted" in project.expect_refusal("lesson", "rescope", retracted, code="lesson_ended")
    assert memory_project.teach("refunds go to billing") == new


def test_rescope_narrows_and_widens_a_lesson_for_its_owner_only(memory_project):
    lesson = memory_project.teach(RULE)
    memory_project.project.run("lesson", "rescope", lesson, "--project", "Acme", "--like", REFUND_TICKET)
    assert (
        memory_project.list_prior_ids(SIMILAR_TICKET),
        memory_project.list_prior_ids(UNRELATED_TICKET, "--project", "acme"),
    ) == ([], [])
    assert memory_project.list_prior_ids(SIMILAR_TICKET, "--project", "acme") == [lesson]
    memory_project.project.run("lesson", "rescope", lesson, "--any", "project", "--any", "input")
    assert (
        memory_project.list_prior_ids(UNRELATED_TICKET),
        memory_project.list_prior_ids(UNRELATED_TICKET, person="bob"),
    ) == ([lesson], [])


def test_lesson_counts_retrievals_and_reactions(memory_project):
    lesson = memory_project.teach(RULE)
    calls = [memory_project.call(f"ticket {number}") for number in range(4)]
    memory_project.priors(REFUND_TICKET)
    judgments = (["--decision", "accept"], ["--accepted", "queue=other"], ["--decision", "reject"])
    for call, judgment in zip(calls, judgments, strict=False):
        memory_project.project.run("trace", "add", "router", "--call", call, *judgment)
    assert list(memory_project.lessons()[lesson]["measurement"].values()) == [4, 1, 1, 1, 0]


def test_latest_correction_of_an_input_takes_precedence(memory_project):
    first = memory_project.correct(REFUND_TICKET, "sales", "It is a purchase.")["lesson"]["memory_id"]
    second = memory_project.correct(REFUND_TICKET, "billing", RULE)["lesson"]["memory_id"]
    assert memory_project.get_lesson_states() == {first: "superseded", second: "active"}
    memory_project.project.run(
        "trace", "add", "router", "--call", memory_project.call(REFUND_TICKET), "--decision", "accept"
    )
    assert memory_project.get_lesson_states()[second] == "retracted"


def test_application_correction_requires_confirmation_by_the_named_user(memory_project):
    prompts = memory_project.connect_runtime()
    call = prompts.record(prompts.get("router"), {"ticket": REFUND_TICKET}, {"queue": "sales"})
    prompts.correct(call, {"queue": "billing"}, RULE, person="ada")
    assert list(memory_project.get_lesson_states().values()) == ["candidate"]
    assert memory_project.list_prior_ids(SIMILAR_TICKET) == []
    [question] = memory_project.questions()
    memory_project.project.run("train", "--answer", f"{question['query_id']}=yes")
    assert RULE in memory_project.get_sent_messages(SIMILAR_TICKET)


def test_holdout_sampled_and_restricted_inputs_create_no_lesson(memory_project):
    project = memory_project.project
    prompts = memory_project.connect_runtime()
    project.run(
        "dataset", "import", "router", project.write("h.csv", f"ticket,queue,split\n{REFUND_TICKET},a,holdout\n")
    )
    assert not memory_project.correct(REFUND_TICKET.upper(), "billing", RULE)["lesson"]
    assert "holdout" in project.expect_refusal(
        "teach", "router", RULE, "--call", memory_project.call(REFUND_TICKET), code="holdout_leak"
    )
    assert "holdout" in project.expect_refusal("teach", "router", RULE, "--like", REFUND_TICKET, code="holdout_leak")
    call = prompts.record(prompts.get("router"), {"ticket": UNRELATED_TICKET}, {"queue": "sales"})
    project.run("dataset", "sample", "router", "--out", "sheet.csv")
    edit = ("trace", "add", "router", "--accepted", "queue=billing", "--reason", RULE)
    assert not project.run(*edit, "--call", call)["lesson"]
    assert not project.run(*edit, "--input", "ticket=x", "--proposed", "queue=a", "--privacy", "restricted")["lesson"]
    assert not memory_project.lessons()


def test_forget_erases_customer_lessons_and_cached_vectors(memory_project):
    memory_project.correct(REFUND_TICKET, "billing", "Zebedee is owed money.", "--customer", "zeb")
    memory_project.project.run("casebook", "add", "acme", "--guidance", "Zebedee is kind.", "--customer", "zeb")
    with memory_project.open_workbench() as workbench:
        assert "Zebedee" in workbench.lessons.priors("router", {"ticket": SIMILAR_TICKET}).text
        memory_project.project.run("forget", "zeb")
        assert not workbench.lessons.priors("router", {"ticket": SIMILAR_TICKET}, project="acme").text
    assert not memory_project.project.find_files_containing("Zebedee")
    assert not (memory_project.project.root / ".promptward/vectors").exists()
    assert not memory_project.project.run("verify")["problems"]


@pytest.mark.parametrize(
    ("arguments", "code", "expected_text"),
    [
        (["router", " "], "invalid_argument", "1 to 1,000"),
        (["router", "x" * 1001], "invalid_argument", "1 to 1,000"),
        (["router", "Use the key AKIAIOSFODNN7EXAMPLE"], "secret_detected", "rule"),
        (["nothing", RULE], "prompt_not_found", "nothing"),
        (["", RULE], "prompt_not_found", "''"),
        (["router", RULE, "--days", "-1"], "invalid_argument", "--days"),
        (["router", RULE, "--days", "nan"], "invalid_argument", "--days"),
        (["router", RULE, "--supersedes", "l-99999999999999999999"], "memory_not_found", "l-99999999999999999999"),
        (["router", RULE, "--call", "nothing"], "call_not_found", "nothing"),
    ],
)
def test_teach_rejects_invalid_arguments(memory_project, arguments, code, expected_text):
    assert expected_text in memory_project.project.expect_error("teach", *arguments, code=code)
    assert not memory_project.lessons()


def test_interpreter_normalizes_a_lesson_and_falls_back_to_the_original_text(memory_project):
    project = memory_project.project
    judging.install_starter_prompts(project, "feedback_interpreter_main")

    def interpret_as(reach):
        response = {"reach": reach, "instruction": RULE, "applies_to": "", "instruction_type": "task_design_rule"}
        memory_project.server.answer = lambda request: json.dumps(response) if "<comment>" in request.last else "sales"

    interpret_as("rule")
    lesson = project.run("teach", "router", "ugh, refunds -> billing")["lesson"]
    assert (lesson["normalized_instruction"], lesson["original_user_text"]) == (RULE, "ugh, refunds -> billing")
    assert project.run("teach", "router", "As is.", "--verbatim")["lesson"]["normalized_instruction"] == "As is."
    interpret_as("this_case_only")
    assert (
        memory_project.correct(REFUND_TICKET, "billing", "A favour, this once.")["lesson"]["lifecycle_state"]
        == "candidate"
    )
    assert project.run("teach", "router", "Be kind.")["lesson"]["lifecycle_state"] == "active"
    memory_project.server.answer = lambda request: ErrorReply(401)
    assert "verbatim" in project.run_text("teach", "router", "Be quick.")[1]
    assert "Be quick." in memory_project.priors(UNRELATED_TICKET)["text"]


def test_dspy_program_sends_the_same_messages_as_run_and_records_the_call(memory_project):
    lesson = memory_project.teach(RULE, "--like", REFUND_TICKET)
    memory_project.call(SIMILAR_TICKET)
    model = dspy.LM("openai/task", api_base=memory_project.server.url, api_key="x", model_type="chat", cache=False)
    with memory_project.open_workbench() as workbench, dspy.context(lm=model):
        prediction = workbench.prompts.program("router").deepcopy()(ticket=SIMILAR_TICKET)
        workbench.traces.add("router", call_id=prediction.call_id, decision="accept")
    by_command, by_module = (request.body["messages"] for request in memory_project.server.requests[-2:])
    assert by_module == by_command
    assert list(memory_project.lessons()[lesson]["measurement"].values())[:2] == [2, 1]


def test_python_module_gets_its_priors_as_an_argument(memory_project):
    project = memory_project.project
    source = (
        "import dspy\n\nclass Echo(dspy.Module):\n"
        "    def __init__(self):\n        self.step = dspy.Predict(dspy.Signature('ticket -> queue', 'Route it.'))\n"
        "    def forward(self, ticket, priors):\n        return dspy.Prediction(queue=priors)\n"
    )
    project.write("echo.py", source)
    fields = ("--input", "ticket", "--output", "queue", "--module", "echo.py:Echo", "--priors")
    project.release(project.run("prompt", "new", "echo", *fields)["proposal_id"])
    project.run("teach", "echo", RULE)
    assert RULE in project.run("run", "echo", "--input", "ticket=x")["output"]["queue"]
    assert memory_project.connect_runtime().get("echo").program()(ticket="x").queue == ""


def test_lessons_survive_a_backup(memory_project):
    project = memory_project.project
    lesson = memory_project.teach(RULE)
    project.run("backup", "store.jsonl")
    (project.root / ".promptward").rename(project.root / "old")
    project.run("restore", "store.jsonl")
    assert memory_project.list_prior_ids(REFUND_TICKET) == [lesson]
    assert memory_project.teach("Be kind.") != lesson


def record_correction(project, name, inputs, *judgment):
    call = project.run("run", name, *(f"--input={assignment}" for assignment in inputs))["call_id"]
    return project.run("trace", "add", name, "--call", call, *judgment, "--reason", RULE)["lesson"]


def test_correction_with_only_private_inputs_makes_no_lesson(memory_project):
    project = memory_project.project
    project.release(project.new("Hi.", "--input", "ticket:private", "--output", "queue", "--priors", name="hidden"))
    assert not record_correction(project, "hidden", [f"ticket={REFUND_TICKET}"], "--accepted", "queue=billing")


def test_corrections_of_two_outputs_coexist_with_an_input_named_reason(memory_project):
    project = memory_project.project
    fields = ("--input", "reason", "--output", "queue", "--output", "urgency", "--priors")
    project.release(project.new("Hi.", *fields, name="both"))
    for queue, fix in (("sales", "queue=cash"), ("cash", "urgency=high")):
        memory_project.server.answer = lambda request, queue=queue: json.dumps({"queue": queue, "urgency": "low"})
        record_correction(project, "both", [f"reason={REFUND_TICKET}"], "--accepted", fix)
    assert list(memory_project.get_lesson_states().values()) == ["active", "active"]


def test_widening_a_correction_to_every_input_drops_its_label(memory_project):
    lesson = memory_project.correct(REFUND_TICKET, "cash", RULE)["lesson"]["memory_id"]
    memory_project.project.run("lesson", "rescope", lesson, "--any", "input")
    assert [block["text"] for block in memory_project.priors(UNRELATED_TICKET)["prior_blocks"]] == [RULE]
    memory_project.project.expect_error("lesson", "rescope", lesson, "--prompt", "", code="prompt_not_found")


def test_renewed_memory_keeps_its_customer_for_erasure(memory_project):
    project = memory_project.project
    memory_project.teach("Zebedee pays late.", "--customer", "zeb ")
    memory_project.teach("Zebedee pays late.", "--days", 30)
    for flags in ((), ("--customer", "zeb")):
        project.run("casebook", "add", "acme", "--guidance", "Zebedee is kind.", *flags)
    project.run("forget", "zeb")
    assert not project.find_files_containing("Zebedee")


def test_corrupt_vector_cache_is_rebuilt(memory_project):
    lesson = memory_project.teach(RULE, "--like", REFUND_TICKET)
    for corrupt_content in (b"", b"PK\x03\x04 cut"):
        memory_project.list_prior_ids(SIMILAR_TICKET)
        next((memory_project.project.root / ".promptward/vectors").iterdir()).write_bytes(corrupt_content)
        assert memory_project.list_prior_ids(SIMILAR_TICKET) == [lesson]
