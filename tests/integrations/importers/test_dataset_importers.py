import csv
import json
from typing import get_args

import pytest

from promptward.integrations.importers.datasets.registry import DatasetSource
from support.tables import read_labels, write_file

PROMPTFOO = """
defaultTest:
  vars: {gold: fallback}
  assert: [{type: equals, value: "{{gold}}"}]
assertionTemplates:
  bugs: {type: equals, value: bugs}
tests:
  - vars: {ticket: Yes, gold: No}
  - vars: {ticket: [Crash, Freeze]}
    assert: [{$ref: "#/assertionTemplates/bugs"}, {type: javascript, value: "process.exit(1)"}]
  - vars: {ticket: "file://long.txt"}
  - vars: {ticket: "file://../outside.txt"}
  - vars: {ticket: "file://make.py"}
  - file://make.py:tests
  - file://more/*.csv
"""


def import_examples(project, source, path):
    result = project.run("dataset", "import", "router", path, "--from", source, "--set", "split=train")
    return {example["ticket"]: example["queue"] for example in project.examples()}, result["skipped"]


def test_promptfoo_tests_give_their_equals_assertions_and_run_no_code(bare_router):
    bare_router.write("suite/long.txt", "A long ticket\n")
    bare_router.write("outside.txt", "Outside the suite")
    bare_router.write("suite/make.py", "open('ran', 'w')")
    bare_router.write("suite/more/a.csv", "\ufeffticket,__expected,__metadata:x\nLate,Note: late,1\nOdd,equals: odd,\n")
    examples, skipped = import_examples(bare_router, "promptfoo", bare_router.write("suite/config.yaml", PROMPTFOO))
    assert examples == {
        "Yes": "No",
        "Crash": "bugs",
        "Freeze": "bugs",
        "A long ticket": "fallback",
        "Late": "Note: late",
        "Odd": "odd",
    }
    assert [reason.split(" is code")[0] for reason in skipped] == [
        "test 4: file://../outside.txt",
        "test 5: file://make.py",
        "file://make.py:tests",
    ]
    assert not list(bare_router.root.rglob("ran"))


def test_promptfoo_non_equals_assertion_is_not_a_label(bare_router):
    cells = ["is-json", "contains:a", "not-equals: b", "grade: polite", "similar(0.8):c", "cost"]
    path = bare_router.write(
        "tests.csv", "ticket,__expected\n" + "".join(f"t{index},{c}\n" for index, c in enumerate(cells))
    )
    examples, skipped = import_examples(bare_router, "promptfoo", path)
    assert (examples, len(skipped)) == ({"t5": "cost"}, 5)


def test_a_yaml_bomb_is_refused(bare_router):
    levels = [f"a{index}: &a{index} [{', '.join([f'*a{index - 1}'] * 10)}]" for index in range(1, 12)]
    path = bare_router.write("bomb.yaml", "\n".join(["a0: &a0 x", *levels]))
    assert "aliases" in bare_router.expect_error(
        "dataset", "import", "router", path, "--from", "promptfoo", code="limit_exceeded"
    )


@pytest.mark.parametrize("suffix", ["json", "jsonl", "csv"])
def test_langfuse_dataset_is_read_from_every_export_format(bare_router, suffix):
    items = [
        {"input": {"ticket": "One"}, "expectedOutput": {"queue": "a"}},
        {"input": json.dumps(json.dumps({"args": ["Two"], "kwargs": {}})), "expectedOutput": "b"},
        {"input": [{"role": "user", "content": "Three"}], "expectedOutput": {"role": "assistant", "content": "c"}},
        {"input": "Four", "expectedOutput": "d", "Status": "ARCHIVED"},
        {"input": "Five", "expectedOutput": None},
    ]
    items = [{"Status": "ACTIVE", "metadata": {"key": "pk-lf-1"}} | item for item in items]
    path = (
        bare_router.write_jsonl("items.jsonl", items)
        if suffix == "jsonl"
        else bare_router.write(f"items.{suffix}", json.dumps(items))
    )
    if suffix == "csv":
        with path.open("w") as file:
            writer = csv.DictWriter(file, items[0])
            writer.writeheader()
            writer.writerows(
                {k: v if isinstance(v, str | None) else json.dumps(v) for k, v in item.items()} for item in items
            )
    examples, skipped = import_examples(bare_router, "langfuse", path)
    assert examples == {"One": "a", "Two": "b", "Three": "c"}
    assert [reason.partition(": ")[2] for reason in skipped] == ["its status is ARCHIVED", "it has no expected output"]
    assert bare_router.find_files_containing("pk-lf-1") == []


def test_openai_label_is_last_reply_and_skipped_lines_are_reported(bare_router):
    def build_chat(*turns, system="Route."):
        roles = [{"role": ["user", "assistant"][index % 2], "content": text} for index, text in enumerate(turns)]
        return {"messages": [{"role": "system", "content": system}, *roles]}

    chats = [
        build_chat("One", "a"),
        build_chat([{"type": "text", "text": "Two"}], "b"),
        build_chat("Hi", "Hello", "Three", "c"),
        build_chat("Four"),
        {"messages": [*build_chat("Five")["messages"], {"role": "assistant", "tool_calls": [{}]}]},
        build_chat("Six", "f", system="Translate."),
        {"input": build_chat("Seven"), "preferred_output": [{"role": "assistant", "content": "g"}]},
    ]
    examples, skipped = import_examples(bare_router, "openai", bare_router.write_jsonl("chats.jsonl", chats))
    assert examples == {"One": "a", "Two": "b", "Seven": "g"}
    assert [reason.partition(":")[0] for reason in skipped] == ["line 3", "line 4", "line 5", "line 6"]


def test_openai_import_keeps_tool_calls_and_their_results(project):
    project.write("tools.json", json.dumps([{"name": "get_time"}]))
    project.new("Help.", "--input", "question", "--input", "earlier:history", "--tools", "tools.json")
    call = {"id": "a", "type": "function", "function": {"name": "get_time", "arguments": '{"zone": "UTC"}'}}
    question = {"role": "user", "content": "Time?"}
    turns = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "9"},
    ]
    chats = [
        {"messages": [question, turns[0]]},
        {"messages": [question, *turns, {"role": "assistant", "content": "Nine."}]},
    ]
    project.run(
        "dataset", "import", "router", project.write_jsonl("a.jsonl", chats), "--from", "openai", "--corrections"
    )
    examples = sorted(project.examples(), key=lambda example: len(example["earlier"]))
    assert [(example["question"], example["earlier"], example["tool_calls"]) for example in examples] == [
        ("Time?", [], [{"name": "get_time", "arguments": {"zone": "UTC"}}]),
        ("Time?", turns, []),
    ]


def test_json_like_text_stays_text_and_malformed_items_are_skipped(bare_router):
    items = [{"input": text, "expectedOutput": "a"} for text in ('{"error": "disk full"}', '"hello"')]
    items.append({"input": {"args": 5, "kwargs": 6}, "expectedOutput": "a"})
    examples, skipped = import_examples(bare_router, "langfuse", bare_router.write_jsonl("items.jsonl", items))
    assert (set(examples), len(skipped)) == ({'{"error": "disk full"}', '"hello"'}, 1)


def test_langfuse_cell_with_corrupted_json_is_skipped(bare_router):
    cells = ['"{""ticket"": ""Cut sho"', "{“ticket”: “Curled”}", "[urgent] Help", "{name} is not filled in"]
    path = bare_router.write("items.csv", "input,expectedOutput\n" + "".join(f"{cell},a\n" for cell in cells))
    examples, skipped = import_examples(bare_router, "langfuse", path)
    assert set(examples) == set(cells[2:])
    assert ["truncated" in reason for reason in skipped] == [True, True]


@pytest.mark.parametrize("source", ["promptfoo", "langfuse"])
def test_importer_error_does_not_suggest_column_mapping(bare_router, source):
    path = bare_router.write("plain.csv", "ticket,queue\nLate,a\n")
    error = bare_router.expect_error("dataset", "import", "router", path, "--from", source, code="missing_column")
    assert "ticket, queue" in error
    assert "--map" not in error


def test_a_langfuse_response_is_read_and_a_label_may_have_a_role(tmp_path):
    items = [{"input": "q", "expectedOutput": {"role": "admin", "content": "all"}}]
    path = write_file(tmp_path, "items.json", json.dumps({"data": items, "meta": {"totalPages": 1}}))
    assert read_labels(path, "answer:json", source="langfuse") == {"q": {"role": "admin", "content": "all"}}


@pytest.mark.parametrize("source", get_args(DatasetSource))
def test_every_source_has_an_importer_and_is_a_cli_choice(bare_router, source):
    path = bare_router.write_jsonl("items.jsonl", [{"input": "Hi"}])
    bare_router.expect_error("dataset", "import", "router", path, "--from", source, code="empty_import")
