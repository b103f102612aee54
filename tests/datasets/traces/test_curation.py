import csv
import os
import pty
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from promptward import Workbench, runtime
from promptward.datasets.traces.label_resolution import LabelResolver
from promptward.datasets.traces.records import EVIDENCE_HIERARCHY, EditTrace
from promptward.datasets.traces.trace_log import StoredTrace
from promptward.programs.definition import ProgramFile
from promptward.programs.metrics.field_metrics import ExactMatch
from support.judges import build_rubric_reply, install_starter_prompts, script_replies
from support.project import COMMAND, REFUSED


def build_edit(accepted, proposed="a", **columns):
    return {"ticket": "My card was charged twice", "proposed": proposed, "accepted": accepted, **columns}


INTERMEDIATE_SAVE = {"capture_moment": "intermediate_save"}


@pytest.mark.parametrize(
    ("traces", "label", "dropped"),
    [
        ([build_edit("b", person="ada", **INTERMEDIATE_SAVE), build_edit("c", person="ada")], "c", {"superseded": 1}),
        ([build_edit("b", person="ada"), build_edit("c", person="ada", **INTERMEDIATE_SAVE)], "b", {"superseded": 1}),
        ([build_edit("b", **INTERMEDIATE_SAVE)], None, {"unfinished": 1}),
        ([build_edit("b", person="ada"), build_edit("a", "b", person="ada")], None, {"superseded": 1, "undone": 1}),
        ([build_edit("one two", "one  two ")], None, {"trivial": 1}),
        ([build_edit("a")], "a", {}),
        ([build_edit("a", person="ada"), build_edit("b", person="bob")], "b", {"outranked": 1}),
        ([build_edit("b", evidence_class="human_rating"), build_edit("a")], "a", {"outranked": 1}),
        (
            [
                build_edit("b", evidence_class="human_rating"),
                build_edit("c", evidence_class="loop_effectiveness_delta"),
            ],
            "b",
            {"outranked": 1},
        ),
        (
            [build_edit("a", evidence_class="llm_self_critique"), build_edit(None, decision="reject")],
            None,
            {"outranked": 1, "no_label": 1},
        ),
        ([build_edit("b", person="ada"), build_edit("c", person="bob")], None, {"tied": 2}),
        ([build_edit("b"), build_edit("c")], None, {"tied": 2}),
        ([build_edit("a", evidence_class="user_attention_weak_signal")], None, {"attention": 1}),
        ([build_edit(None, dwell_ms=90_000)], None, {"no_label": 1}),
    ],
)
def test_curation_selects_highest_ranked_final_edit(bare_router, traces, label, dropped):
    bare_router.trace(*traces)
    report = bare_router.curate()
    assert (report["dropped"], report["used"]) == (dropped, len(traces) - sum(dropped.values()))
    assert [example["queue"] for example in bare_router.examples()] == ([label] if label else [])


@given(
    st.lists(
        st.builds(
            EditTrace,
            prompt_id=st.just("p"),
            inputs=st.just({"q": "?"}),
            proposed=st.sampled_from([{"a": "x"}, {"a": "y"}]),
            accepted=st.sampled_from([None, {}, {"a": "x "}, {"a": "y"}, {"a": "z"}]),
            good=st.sampled_from([None, True, False]),
            person=st.sampled_from([None, "ada", "bob"]),
            evidence_class=st.none() | st.sampled_from(EVIDENCE_HIERARCHY),
            capture_moment=st.sampled_from(["intermediate_save", "final_acceptance"]),
            sampled=st.sampled_from([None, True]),
        ),
        max_size=7,
    )
)
def test_every_trace_is_used_or_dropped_for_one_reason(traces):
    program = ProgramFile.from_flags(["q"], ["a"]).build_program(None)
    resolution = LabelResolver(program, ExactMatch(fields=("a",)), {}).resolve(
        [StoredTrace(str(index), trace) for index, trace in enumerate(traces)], None
    )
    assert len(resolution.winners) + len(resolution.dropped) == len(traces)
    assert len({candidate.label["a"].strip() for candidate in resolution.winners}) <= 1
    assert not {candidate.evidence_class for candidate in resolution.winners} & {
        "task_importance_signal",
        "user_attention_weak_signal",
    }


def test_recording_and_curation_are_idempotent(bare_router):
    arguments = ("trace", "add", "router", "--input", "ticket=Hi", "--proposed", "queue=a", "--accepted", "queue=b")
    assert [bare_router.run(*arguments)["added"] for _ in range(2)] == [1, 0]
    assert [bare_router.trace(build_edit("b"), build_edit("b"))["added"] for _ in range(2)] == [1, 0]
    first = bare_router.curate()
    second = bare_router.curate()
    assert (first["added"], second["added"], second["updated"], second["version"]) == (2, 0, 0, first["version"])


def test_repeating_an_earlier_edit_makes_it_the_latest(bare_router):
    for queue in "bcb":
        bare_router.run(
            "trace", "add", "router", "--input", "ticket=Hi", "--proposed", "queue=a", "--accepted", f"queue={queue}"
        )
        bare_router.curate()
        assert [example["queue"] for example in bare_router.examples()] == [queue]


def test_tie_removes_example_until_settled(bare_router):
    bare_router.trace(build_edit("b", person="ada"))
    bare_router.curate()
    bare_router.trace(build_edit("c", person="bob"))
    report = bare_router.curate()
    assert (report["removed"], bare_router.examples()) == (1, [])
    bob_label = next(label for label in report["ties"][0]["labels"] if label["person"] == "bob")
    bare_router.run("trace", "settle", bob_label["trace_id"])
    assert not bare_router.curate()["ties"]
    assert [(example["queue"], example["evidence_class"]) for example in bare_router.examples()] == [
        ("c", "explicit_user_instruction")
    ]


@pytest.mark.parametrize(
    ("flags", "labels", "remaining"),
    [
        (("--keep", "majority"), {"one": "b"}, 1),
        (("--keep", "latest"), {"one": "c", "two": "d"}, 0),
        (("--keep", "latest", "--person", "Cyd"), {"one": "b"}, 1),
    ],
)
def test_ties_are_settled_in_bulk(bare_router, flags, labels, remaining):
    votes = {"one": {"ada": "b", "cyd": "b", "bob": "c"}, "two": {"ada": "c", "bob": "d"}}
    bare_router.trace(
        *(
            build_edit(queue, ticket=ticket, person=person)
            for ticket in votes
            for person, queue in votes[ticket].items()
        )
    )
    assert bare_router.run("trace", "settle-all", "router", *flags)["remaining"] == remaining
    assert bare_router.curate()["tied_inputs"] == remaining
    assert {example["ticket"]: example["queue"] for example in bare_router.examples()} == labels


REWRITES = ["We are sorry for the long delay.", "We apologize for the long delay."]


@pytest.mark.parametrize(
    ("metric", "edits", "references"),
    [
        ("exact_match", [{"accepted": text} for text in REWRITES], REWRITES),
        ("chrf", [{"accepted": "Sorry."}, {"accepted": "Apologies."}], ["Sorry.", "Apologies."]),
        ("exact_match", [{"accepted": "billing"}, {"accepted": "card services"}], None),
        ("chrf", [{"accepted": "Sorry."}, {"accepted": "Sorry. "}], "Sorry."),
        (
            "chrf",
            [
                {"proposed": "Sorry.", "decision": decision, "evidence_class": "human_rating"}
                for decision in ("accept", "reject")
            ],
            None,
        ),
    ],
)
def test_rewrites_of_one_input_are_references_and_other_disagreements_are_ties(project, metric, edits, references):
    project.release(project.new("Reply.", "--input", "ticket", "--output", "reply", "--metric", metric))
    project.trace(*({"ticket": "Where is it?", "proposed": "Wait.", "accepted": None} | edit for edit in edits))
    assert project.curate()["tied_inputs"] == (references is None)
    assert [example["reply"] for example in project.examples()] == [references] * bool(references)


@pytest.mark.parametrize("metric", ['kind = "chrf"', 'kind = "rubric_judge"\ncriteria = { style = "It is concise." }'])
def test_reflection_sees_the_closest_reference_and_a_diff_in_context(project, server, metric):
    install_starter_prompts(project, "rubric_judge")
    project.release(project.new(program=f'inputs.ticket = "str"\noutputs.reply = "str"\n[metric]\n{metric}'))
    labels = ["Goodbye for now.", "We are sorry for the long delay."]
    rows = [
        {"ticket": f"case-{index:06}", "reply": labels, "split": "validation" if index else "train"}
        for index in range(30)
    ]
    project.run("dataset", "import", "router", project.write_jsonl("rows.jsonl", rows))
    script_replies(
        server, task=lambda _: "We are very sorry for the long delay.", rubric=lambda _: build_rubric_reply(2)
    )
    project.run("optimize", "router", "--max-calls", 200, "--no-demos")
    question = next(request.last for request in server.requests if "Feedback:" in request.last)
    assert 'Reference: {"reply": "We are sorry for the long delay."}' in question
    assert 'reply: removed "very" between "We are" and "sorry for the long".' in question


def test_single_correction_ties_with_imported_label(bare_router):
    bare_router.run(
        "dataset", "import", "router", bare_router.write_jsonl("e.jsonl", [build_edit("", queue="a", split="train")])
    )
    bare_router.trace(build_edit("b"))
    assert bare_router.curate()["dropped"] == {"tied": 1}
    assert [example["queue"] for example in bare_router.examples()] == ["a"]


def test_the_diff_and_the_reason_reach_the_reflection_model(project, server):
    project.start(sizes=(0, 30, 0))
    project.trace(build_edit("billing team", "sales team", ticket="case-000900", reason="Double charges are billing."))
    project.curate()
    project.run("optimize", "router", "--max-calls", 100)
    reflection_prompt = next(request.last for request in server.requests if "Feedback:" in request.last)
    assert (
        'queue: replaced "sales" with "billing" at the start, before "team". Reason: Double charges are'
        in reflection_prompt
    )


def test_corrections_without_random_sample_give_insufficient_data(bare_router):
    bare_router.trace(*(build_edit("queue-b", ticket=f"case-{index}") for index in range(200)))
    assert bare_router.curate()["splits"] == {"train": 200, "validation": 0, "holdout": 0}
    text, _ = bare_router.run_text("evaluate", bare_router.propose("Always say queue-b."), status=REFUSED)
    assert "insufficient_data" in text
    assert "random sample" in text


def test_model_labels_go_to_training_even_in_random_sample(bare_router):
    rows = [build_edit("b", ticket=f"case-{index}", evidence_class="llm_self_critique") for index in range(40)]
    bare_router.trace(*rows, flags=["--random-sample"])
    assert bare_router.curate()["splits"] == {"train": 40, "validation": 0, "holdout": 0}


def test_correction_near_holdout_example_is_withheld(bare_router):
    holdout_rows = [{"ticket": "Where is my order?", "queue": "a", "split": "holdout", "group": "g"}]
    bare_router.run("dataset", "import", "router", bare_router.write_jsonl("e.jsonl", holdout_rows))
    bare_router.trace(
        build_edit("b", ticket="where is my  order"), build_edit("b", group="g"), build_edit("b", ticket="Other")
    )
    report = bare_router.curate()
    assert (report["dropped"], report["splits"]["train"]) == ({"held_out_group": 2}, 1)


def test_curation_never_changes_a_frozen_holdout(bare_router):
    rows = [build_edit("queue-a", "queue-a", ticket=f"case-{index}") for index in range(40)]
    bare_router.trace(*rows, flags=["--random-sample"])
    holdout_size = bare_router.curate()["splits"]["holdout"]
    bare_router.run("evaluate", bare_router.propose("Route it."), status=None)
    bare_router.trace(*(row | {"accepted": "queue-b", "person": "bob"} for row in rows))
    assert bare_router.curate()["dropped"]["frozen"] == 2 * holdout_size > 0
    bare_router.run("verify")


def record_calls(project, call_count):
    prompts = runtime.connect(project.root)
    ids = [
        prompts.record(prompts.get("router"), {"ticket": f"=case-{index}"}, {"queue": "a"})
        for index in range(call_count)
    ]
    return prompts, ids


def fill_review_sheet(project, get_cells):
    with (project.root / "review.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    with (project.root / "review.csv").open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | get_cells(index) for index, row in enumerate(rows))
    return rows


def import_review_sheet(project, get_cells):
    rows = fill_review_sheet(project, get_cells)
    project.run("trace", "import", "router", "review.csv")
    return rows


def test_reviewed_sample_populates_every_split(bare_router):
    record_calls(bare_router, 200)
    bare_router.run("dataset", "sample", "router", "--size", 100, "--out", "review.csv")
    rows = import_review_sheet(bare_router, lambda index: {"decision": "Accept"} if index % 4 else {"accepted": "b"})
    report = bare_router.curate()
    assert rows[0]["ticket"].startswith("'=case")
    assert report["evidence"] == {"accepted_exemplar": 75, "user_corrected_output": 25}
    assert min(report["splits"].values()) > 5


def test_a_sheet_saved_with_decomposed_accents_still_matches_its_calls(bare_router):
    prompts = runtime.connect(bare_router.root)
    prompts.record(prompts.get("router"), {"ticket": "caf\u00e9"}, {"queue": "a"})
    bare_router.run("dataset", "sample", "router", "--out", "review.csv")
    import_review_sheet(bare_router, lambda _: {"ticket": "cafe\u0301", "accepted": "b"})
    assert bare_router.curate()["evidence"] == {"user_corrected_output": 1}


@pytest.mark.parametrize(
    ("cells", "code", "message"),
    [
        ({}, "empty_import", "review.csv"),
        ({"accepted": "Yes"}, "invalid_rows", "'Yes'"),
        ({"proposed": "b", "decision": "accept"}, "invalid_rows", "line 2: queue differs"),
        ({"ticket": "Another row's", "accepted": "b"}, "invalid_rows", "line 2: ticket differs"),
    ],
)
def test_invalid_review_sheet_is_rejected_and_adds_nothing(bare_router, cells, code, message):
    record_calls(bare_router, 2)
    bare_router.run("dataset", "sample", "router", "--out", "review.csv")
    fill_review_sheet(bare_router, lambda _: cells)
    assert message in bare_router.expect_error("trace", "import", "router", "review.csv", code=code)
    assert bare_router.curate()["traces"] == 0


@pytest.mark.both_databases
def test_sample_is_uniform_in_membership_and_order(bare_router):
    _, ids = record_calls(bare_router, 400)
    sampled_ids = [call["call_id"] for call in bare_router.run("dataset", "sample", "router", "--size", 200)["calls"]]
    assert len(set(sampled_ids)) == 200
    for order in (ids, sorted(ids)):  # each bound is six standard deviations away
        assert 70 <= len(set(sampled_ids) & set(order[:200])) <= 130
        assert 24 <= len(set(sampled_ids[:100]) & set(order[:200])) <= 76


def test_sample_counts_only_up_to_first_unreviewed_call(bare_router):
    prompts, ids = record_calls(bare_router, 60)
    sampled_calls = bare_router.run("dataset", "sample", "router", "--size", 60, "--out", "review.csv")["calls"]
    prompts.correct(sampled_calls[0]["call_id"], {"queue": "c"})
    import_review_sheet(bare_router, lambda index: {"accepted": "b"} if index % 2 else {})
    report = bare_router.curate()
    assert (report["dropped"], sum(report["splits"].values())) == ({"awaiting_review": 31}, 0)
    assert bare_router.run("dataset", "sample", "router")["calls"] == sampled_calls[::2]
    assert (
        sorted(call["call_id"] for call in sampled_calls) == sorted(ids) != [call["call_id"] for call in sampled_calls]
    )


def test_a_sample_is_reviewed_at_a_terminal(bare_router):
    record_calls(bare_router, 5)
    master_fd, slave_fd = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "dataset", "sample", "router"], cwd=bare_router.root, stdin=slave_fd, stdout=slave_fd
    ):
        os.write(master_fd, b"a\nc\nb\nIt is about money\ns\nq\n")
    report = bare_router.curate()
    assert report["evidence"] == {"accepted_exemplar": 1, "user_corrected_output": 1}
    assert report["dropped"] == {"no_label": 1}


def test_trace_details_include_diff_capture_moment_and_undo(bare_router):
    with Workbench(bare_router.root) as workbench:
        call_id = workbench.prompts.run("router", {"ticket": "Hi"}).call_id
        workbench.traces.add("router", call_id=call_id, accepted={"queue": "queue-b"}, moment="intermediate_save")
        workbench.traces.add("router", call_id=call_id, accepted={"queue": "queue-a"})
        last, first = (details.diff for details in workbench.traces.latest("router"))
    assert (first.capture_moment, first.undo_detected, last.undo_detected) == ("intermediate_save", False, True)
    assert "promptward run" in bare_router.expect_error("dataset", "sample", "router", code="insufficient_data")


@pytest.mark.parametrize(
    ("rows", "code", "message"),
    [
        ([{"ticket": "Hi", "proposed": "a"}], "missing_column", "--map accepted=COLUMN"),
        ([{"text": "Hi", "accepted": "a"}], "missing_column", "--map ticket=COLUMN"),
        ([build_edit("b"), build_edit("b", decision="maybe")], "invalid_rows", "line 2: decision"),
        ([build_edit("b", at="03/04/2026")], "invalid_rows", "line 1: at "),
        ([build_edit("b", privacy="secret")], "invalid_rows", "line 1: privacy"),
        ([{"call_id": "nope", "accepted": "b"}], "invalid_rows", "line 1: There is no recorded call 'nope'"),
    ],
)
def test_invalid_trace_file_is_rejected_and_adds_nothing(bare_router, rows, code, message):
    assert message in bare_router.expect_error(
        "trace", "import", "router", bare_router.write_jsonl("t.jsonl", rows), code=code
    )
    assert bare_router.curate()["traces"] == 0


def test_a_decision_on_each_item_of_a_list_is_a_trace(bare_router):
    edits = [
        {"proposed": "x", "accepted": "x ", "decision": "Accept"},
        {"proposed": "y", "accepted": "z", "decision": "Reject"},
    ]
    result = bare_router.trace({"ticket": "Hi", "edits": edits}, flags=["--each", "edits"])
    assert (result["accepted"], result["corrected"]) == (1, 1)


def test_rejecting_sampled_call_requires_correction(bare_router):
    _, [call] = record_calls(bare_router, 1)
    bare_router.run("dataset", "sample", "router")
    assert call in bare_router.expect_error(
        "trace", "add", "router", "--call", call, "--decision", "reject", code="invalid_trace"
    )


def test_emptying_one_of_several_outputs_is_a_correction(project):
    project.new("Hi.", "--input", "ticket", "--output", "queue", "--output", "note")
    project.trace(build_edit({"note": ""}, {"queue": "a", "note": "A rude remark"}))
    project.curate()
    assert [(example["queue"], example["note"]) for example in project.examples()] == [("a", "")]
