"""`Workbench.prompts`."""

import pytest

from promptward import Workbench, errors
from support.project import SEED


def test_a_new_prompt_can_be_inspected_and_exported(project):
    with Workbench(project.root) as workbench:
        prompts = workbench.prompts
        assert prompts.new("router", SEED, inputs=["ticket"], outputs=["queue"]).prompt_version == "1.0.0"
        assert prompts.list() == {"router": None}
        assert prompts.show("router").inputs == ("ticket",)
        assert prompts.lint("router") == []
        assert SEED in prompts.export("router")["messages"][0]["content"]
        with pytest.raises(errors.AlreadyExistsError):
            prompts.new("Router", SEED, inputs=["ticket"], outputs=["queue"])
        with pytest.raises(errors.PromptNotFoundError):
            prompts.show("unknown")
        with pytest.raises(errors.VersionNotFoundError):
            prompts.show("router", "9.0.0")
        with pytest.raises(errors.PredictorNotFoundError):
            prompts.lint("router", predictor="unknown")


def test_an_imported_text_becomes_a_draft_version(bare_router):
    path = bare_router.write("router.txt", "Choose the queue.")
    with Workbench(bare_router.root) as workbench:
        [proposal] = workbench.prompts.import_from("file", path, prompt_id="router").proposed
        history = workbench.prompts.history("router")
        assert [version.active_state for version in history] == ["active", "draft"]
        assert history[-1].proposal_id == proposal.proposal_id
        assert "+Choose the queue." in workbench.prompts.diff("router")


def test_run_and_program_record_their_calls(bare_router, server):
    import dspy

    from promptward import runtime

    server.answer = lambda request: "billing"
    with Workbench(bare_router.root) as workbench:
        result = workbench.prompts.run("router", {"ticket": "I was charged twice"})
        with dspy.context(lm=runtime.connect(bare_router.root).get("router").lm(base_url=server.url)):
            prediction = workbench.prompts.program("router").deepcopy()(ticket="Refund me")
        assert result.output["queue"] == prediction.queue == "billing"
        assert set(bare_router.execute_sql("SELECT call_id FROM calls")) == {(result.call_id,), (prediction.call_id,)}
        with pytest.raises(errors.InvalidInputError, match="subject"):
            workbench.prompts.run("router", {"subject": "Refund me"})
        with pytest.raises(errors.PriorsNotEnabledError):
            workbench.prompts.run("router", {"ticket": "Refund me"}, instruction="Be brief.")
