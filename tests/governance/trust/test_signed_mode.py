import json
import os
import pty
import shlex
import shutil
import subprocess

import pytest

from promptward.governance.records import Consent
from promptward.governance.trust.signatures import sign_statement
from promptward.protocol.digests import compute_digest
from support.git import run_git
from support.project import COMMAND, REFUSED, Project


@pytest.fixture
def signed(router, keys):
    """Ada, who writes the proposals, Bob and Cyd are reviewers. Eve is not."""
    for name in ("ada", "bob", "cyd"):
        proposal = router.run("reviewer", "add", f"{name}@example.com", keys / f"{name}.pub")["proposal_id"]
        assert router.run("status")["mode"] == "local"
    router.release(proposal)
    return router


@pytest.fixture
def ready(signed):
    proposal = signed.propose(signed.build_prompt_with_rules(20))
    signed.run("evaluate", proposal)
    return proposal


def test_approval_is_a_signature_by_a_reviewer_who_is_not_the_author(signed, ready, keys):
    assert "--key" in signed.expect_refusal(
        *signed.build_approve_arguments(ready), person="bob", code="signature_required"
    )
    signed.expect_refusal(*signed.build_approve_arguments(ready, "--key", keys / "eve"), code="invalid_signature")
    assert "ada" in signed.expect_refusal(
        *signed.build_approve_arguments(ready, "--key", keys / "ada"), person="bob", code="self_approval"
    )
    signed.run(*signed.build_approve_arguments(ready, "--key", keys / "bob", "--activate"))
    assert signed.run("status")["active"][0]["approved_by"] == ["bob@example.com"]
    signed.expect_refusal("rollback", "router", "--reason", "a test", code="signature_required")
    signed.run("rollback", "router", "--reason", "a test", "--key", keys / "ada")
    signed.run("verify")


def test_two_approvers_are_two_people(signed, keys):
    signed.set_policy("--key", keys / "bob", approvers=2)
    proposal = signed.propose(signed.build_prompt_with_rules(20))
    signed.run("evaluate", proposal)
    for _ in range(2):
        signed.run(*signed.build_approve_arguments(proposal, "--key", keys / "bob"))
    signed.expect_refusal("activate", proposal, code="gate_refused")
    signed.run(*signed.build_approve_arguments(proposal, "--key", keys / "cyd", "--activate"))


def test_duplicate_key_and_private_key_are_rejected(signed, keys):
    assert "bob@example.com and robert" in signed.expect_error(
        "reviewer", "add", "robert", keys / "bob.pub", code="invalid_file"
    )
    assert "private key" in signed.expect_error("reviewer", "add", "eve", keys / "eve", code="invalid_file")


def test_editing_the_reviewers_file_has_no_effect_until_approved(signed, ready, keys):
    signed.write("governance/reviewers", f"eve {(keys / 'eve.pub').read_text()}")
    signed.expect_refusal(*signed.build_approve_arguments(ready, "--key", keys / "eve"), code="invalid_signature")
    (signed.root / "governance/reviewers").unlink()
    to_local = signed.run("policy", "propose")["proposal_id"]
    signed.expect_refusal(*signed.build_approve_arguments(to_local), person="bob", code="signature_required")
    signed.release(to_local, "--key", keys / "bob")
    assert signed.run("status")["mode"] == "local"


def test_removing_a_reviewer_invalidates_only_their_open_approvals(signed, ready, keys):
    signed.release(ready, "--key", keys / "bob")
    waiting = signed.propose(f"{signed.build_prompt_with_rules(20)}\nPlease.")
    signed.run("evaluate", waiting)
    signed.run(*signed.build_approve_arguments(waiting, "--key", keys / "bob"))
    signed.release(signed.run("reviewer", "remove", "bob@example.com")["proposal_id"], "--key", keys / "cyd")
    signed.expect_refusal("activate", waiting, code="gate_refused")
    signed.run("verify")


def sign_exported_review(project, proposal, key, tmp_path, edit=lambda text: text, **options):
    digest = project.run("review", proposal, "--export", "review.json")["digest"]
    remote_project = object.__new__(Project)
    remote_project.root = tmp_path
    remote_project.write("review.json", edit((project.root / "review.json").read_text()))
    return remote_project.run("sign", "review.json", "--key", key, "--digest", digest, **options)


def test_reviewer_signs_on_their_own_machine_and_the_signature_works_once(signed, ready, keys, tmp_path):
    sign_exported_review(signed, ready, keys / "bob", tmp_path)
    signature = tmp_path / "review.json.sig"
    signed.run("approve", ready, "--signature", signature, "--activate")
    signed.run("rollback", "router", "--reason", "a test", "--key", keys / "bob")
    again = signed.propose(signed.build_prompt_with_rules(20))
    digest = signed.run("evaluate", again)["digest"]
    signed.expect_refusal("approve", again, "--signature", signature, code="digest_mismatch")
    forged = signed.write("forged.sig", json.dumps(json.loads(signature.read_text()) | {"digest": digest}))
    signed.expect_refusal("approve", again, "--signature", forged, code="invalid_signature")


@pytest.mark.parametrize("original_text", ["topic-19", "candidate_better", "a test"])
def test_altered_review_export_is_refused(signed, ready, keys, tmp_path, original_text):
    other = "candidate_worse" if original_text == "candidate_better" else "other words"
    result = sign_exported_review(
        signed, ready, keys / "bob", tmp_path, lambda text: text.replace(original_text, other), status=REFUSED
    )
    assert result["code"] == "digest_mismatch"


def commit_base(project):
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-m", "Base"]):
        run_git(project.root, *arguments)


def verify_without_store(project, status):
    shutil.rmtree(project.root / ".promptward")
    return " ".join(project.run("verify", "--base", "HEAD", status=status)["problems"])


def test_ci_accepts_a_signed_release_with_no_store_and_the_clone_proposes_nothing(signed, ready, keys):
    commit_base(signed)
    signed.release(ready, "--key", keys / "bob")
    assert verify_without_store(signed, 0) == ""
    signed.expect_refusal(
        "prompt", "new", "x", "--text-file", "prompt.txt", "--input", "a", "--output", "b", code="journal_mismatch"
    )
    assert "'nowhere'" in signed.expect_error("verify", "--base", "nowhere", code="invalid_argument")


def test_rollback_without_the_store_needs_a_signature_and_passes_ci(signed, ready, keys, tmp_path):
    signed.release(ready, "--key", keys / "bob")
    commit_base(signed)
    (signed.root / ".promptward").rename(tmp_path / "state")
    signed.expect_refusal("rollback", "router", "--reason", "a test", code="signature_required")
    signed.expect_refusal("rollback", "router", "--reason", "a test", "--key", keys / "eve", code="invalid_signature")
    signed.run("rollback", "router", "--reason", "a test", "--key", keys / "bob")
    assert verify_without_store(signed, 0) == ""

    shutil.rmtree(signed.root / ".promptward")
    (tmp_path / "state").rename(signed.root / ".promptward")
    releases_path = signed.root / "governance/releases.json"
    signed_text = releases_path.read_text()
    releases_path.write_text(signed_text.replace('"signature": "-----BEGIN', '"signature": "-----OTHER'))
    assert "Discarded the rollback" in signed.run_text("status")[1]
    assert signed.live["prompt_version"] == "1.1.0"
    releases_path.write_text(signed_text)
    assert signed.live["prompt_version"] == "1.0.0"
    signed.run("verify")


def test_ci_trusts_only_the_bases_reviewers(signed, keys):
    commit_base(signed)
    signed.release(signed.run("reviewer", "add", "eve", keys / "eve.pub")["proposal_id"], "--key", keys / "bob")
    signed.release(signed.propose(signed.build_prompt_with_rules(20)), "--key", keys / "eve")
    assert (
        verify_without_store(signed, REFUSED)
        == "router has 0 of the 1 valid signatures by reviewers that it needs under the base's policy"
    )


def test_ci_refuses_a_replayed_approval(signed, ready, keys):
    signed.release(ready, "--key", keys / "bob")
    path = signed.root / "governance/releases.json"
    before = json.loads(path.read_text())
    signed.run("rollback", "router", "--reason", "a test", "--key", keys / "bob")
    commit_base(signed)
    path.write_text(json.dumps(before | {"journal": json.loads(path.read_text())["journal"]}))
    assert "an approval from before the base's release" in verify_without_store(signed, REFUSED)


def test_ci_accepts_a_rollback_only_to_a_known_good_release(signed, ready, keys):
    signed.release(ready, "--key", keys / "bob")
    commit_base(signed)
    signed.run("rollback", "router", "--reason", "a test", "--key", keys / "ada")
    assert verify_without_store(signed, 0) == ""

    document = json.loads((signed.root / "governance/releases.json").read_text())
    live = document["environments"]["production"]["router"]
    live["release"]["texts"]["main"] = "Never approved."
    live["release_hash"] = live["proof"]["binding"]["conditions"]["candidate"] = compute_digest(live["release"])
    consent = Consent(digest=compute_digest(live["proof"]["binding"]))
    live["proof"]["approvals"][0] |= {
        "digest": consent.digest,
        "signature": sign_statement(consent.build_statement(), keys / "ada"),
    }
    signed.write("governance/releases.json", json.dumps(document))
    assert "not known-good in the base" in verify_without_store(signed, REFUSED)


def test_ci_refuses_a_text_swapped_under_its_approval(signed):
    commit_base(signed)
    document = json.loads((signed.root / "governance/releases.json").read_text())
    live = document["environments"]["production"]["router"]
    live["release"]["texts"]["main"] = "Swapped."
    live["release_hash"] = compute_digest(live["release"])
    signed.write("governance/releases.json", json.dumps(document))
    assert "the approval of router is for a different change" in verify_without_store(signed, REFUSED)


def test_verify_finds_the_base_from_a_linked_worktrees_hook(bare_router, keys, tmp_path, capfd):
    bare_router.release(bare_router.run("reviewer", "add", "bob", keys / "bob.pub")["proposal_id"])
    repository = tmp_path / "repository"
    worktree = tmp_path / "worktree"
    shutil.copytree(bare_router.root, repository / "workspace", ignore=shutil.ignore_patterns(".promptward"))
    bare_router.root = repository
    commit_base(bare_router)
    run_git(bare_router.root, "worktree", "add", worktree)
    hook = bare_router.write(
        ".git/hooks/pre-commit", f"#!/bin/sh\ncd workspace && {shlex.join(COMMAND)} verify --base HEAD\n"
    )
    hook.chmod(0o755)
    (worktree / "workspace/governance/releases.json").unlink()
    with pytest.raises(subprocess.CalledProcessError):
        run_git(worktree, "-c", f"core.hooksPath={hook.parent}", "commit", "--all", "-m", "Remove every release")
    assert "router is active in the base, and missing here" in capfd.readouterr().err


def test_author_comes_from_the_workspaces_repository_whatever_git_dir_says(bare_router, tmp_path, monkeypatch):
    run_git(bare_router.root, "init", "-q")
    run_git(bare_router.root, "config", "user.email", "cyd@example.com")
    run_git(bare_router.root, "init", "-q", tmp_path / "other")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "other/.git"))
    bare_router.propose("Second.", person="")
    assert bare_router.run("status")["waiting"][0]["author"] == "cyd@example.com"


def test_keys_passphrase_is_asked_for_at_the_terminal_with_display_set(bare_router, tmp_path):
    key = tmp_path / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-a", "1", "-N", "open sesame", "-f", key], check=True)
    bare_router.release(bare_router.run("reviewer", "add", "bob", key.with_suffix(".pub"))["proposal_id"])
    environment = os.environ | {"DISPLAY": ":0", "SSH_ASKPASS": "/bin/false", "SSH_AUTH_SOCK": ""}
    controller, terminal = pty.openpty()
    arguments = ("withdraw", "router", "--reason", "a test", "--key", key)
    with bare_router.spawn(*arguments, env=environment, preexec_fn=lambda: os.login_tty(terminal)) as process:
        os.close(terminal)
        assert b"passphrase" in os.read(controller, 1000)
        os.write(controller, b"open sesame\n")
        assert process.wait(30) == 0
    os.close(controller)
    assert bare_router.run("status")["active"][0]["withdrawn"]
