import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from promptward.prompts.diff import compute_word_diff
from support.project import REFUSED, SEED


def test_byte_order_mark_and_crlf_are_normalized(project):
    project.new(b"\xef\xbb\xbfOne.\r\nTwo.\r\n")
    assert project.live["text"] == "One.\nTwo.\n"
    assert project.live["prompt_hash"] == hashlib.sha256(b"One.\nTwo.\n").hexdigest()


@pytest.mark.parametrize("text", ["A\n---\nB", "---\ntitle: mine\n---\nB", 'As {"ok": true}, or {}. {{ticket}}'])
def test_dashes_and_braces_are_part_of_the_prompt(project, text):
    project.release(project.new(text))
    assert project.live["text"] == text
    assert (project.root / "prompts/router/1.0.0.md").read_text().endswith(f"\n---\n{text}")
    project.run("verify")


def test_front_matter_is_stripped_from_a_copied_version_file(bare_router):
    copy = (bare_router.root / "prompts/router/1.0.0.md").read_text() + " Be brief."
    bare_router.propose(copy)
    assert bare_router.run("prompt", "show", "router", "--version", "1.1.0")["text"] == f"{SEED} Be brief."


def test_checkout_with_crlf_verifies(bare_router):
    for name in ("prompts/router/1.0.0.md", "governance/releases.json"):
        bare_router.write(name, (bare_router.root / name).read_bytes().replace(b"\n", b"\r\n"))
    assert bare_router.run("verify")["problems"] == []


def test_versions_are_semantic_and_have_a_history(bare_router):
    bare_router.release_unproven("Second.")
    bare_router.run("reject", bare_router.propose("Third.", "--bump", "patch"), "--reason", "no")
    program = bare_router.write("other.toml", '[inputs]\nticket = "str"\nlanguage = "str"\n[outputs]\nqueue = "str"')
    bare_router.run("propose", "router", "--program", program, "--reason", "a new input")
    history = bare_router.run("prompt", "history", "router")["versions"]
    assert [(version["prompt_version"], version["active_state"]) for version in history] == [
        ("1.0.0", "deprecated"),
        ("1.1.0", "active"),
        ("1.1.1", "rejected"),
        ("2.0.0", "draft"),
    ]
    assert f"-{SEED}\n+Second." in bare_router.run("prompt", "diff", "router", "1.0.0", "1.1.0")["diff"]
    assert "language" in bare_router.run("prompt", "diff", "router")["diff"]


def test_review_escapes_invisible_characters(bare_router):
    output, _ = bare_router.run_text("review", bare_router.propose(f"{SEED} \n\x1b[2Khidden \u202eenil"))
    assert f"+{SEED}·" in output
    assert r"\x1b[2Khidden \u202eenil" in output


@pytest.mark.parametrize(
    ("name", "code"),
    [
        *((name, "invalid_argument") for name in ("../up", "a/b", ".hidden", "@policy", "a" * 81)),
        ("ROUTER", "already_exists"),
    ],
)
def test_prompt_id_must_be_a_unique_directory_name(bare_router, name, code):
    bare_router.expect_error(
        "prompt", "new", name, "--text-file", "prompt.txt", "--input", "a", "--output", "b", code=code
    )
    assert [path.name for path in (bare_router.root / "prompts").iterdir()] == ["router"]


def test_unicode_prompt_id_is_allowed(project):
    project.release(project.new(name="größe-2.x"))
    assert project.run("prompt", "list")["prompts"] == [{"prompt_id": "größe-2.x", "prompt_version": "1.0.0"}]
    project.run("verify")


@pytest.mark.parametrize(
    ("mutable_by", "ada", "bob"),
    [("system_locked", REFUSED, REFUSED), ("dspy_gepa_candidate", REFUSED, REFUSED), ("architect_only", 0, REFUSED)],
)
def test_mutable_by_restricts_proposers(project, mutable_by, ada, bob):
    project.release(project.new(SEED, "--input", "ticket", "--output", "queue", "--mutable-by", mutable_by))
    project.set_policy(architects=["ada"])
    project.propose("By Ada.", status=ada)
    project.propose("By Bob.", status=bob, person="bob")


def test_user_editable_prompt_cannot_be_optimized(project):
    project.release(project.new(SEED, "--input", "ticket", "--output", "queue", "--mutable-by", "user_editable"))
    project.expect_refusal("optimize", "router", "--max-calls", 500, code="immutable_prompt")


@given(*[st.lists(st.sampled_from(["a", "bb", " ", "\n", ".", "é", "\t"])).map("".join)] * 2)
def test_word_diff_reconstructs_both_texts(before, after):
    spans = compute_word_diff(before, after)
    assert "".join(span.text for span in spans if span.kind != "added") == before
    assert "".join(span.text for span in spans if span.kind != "removed") == after
