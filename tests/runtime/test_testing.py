import pytest

from promptward import runtime
from promptward.errors import NoActiveReleaseError
from promptward.runtime.testing import FakePrompts
from support.project import SEED


def test_fake_builds_the_real_request_and_keeps_records_in_memory(bare_router):
    real_request = runtime.connect(bare_router.root).get("router").request(ticket="Refund")
    prompts = FakePrompts()
    with pytest.raises(NoActiveReleaseError):
        prompts.get("router")
    prompts.add("router", SEED, inputs=["ticket"], outputs=["queue"], model="openai/task")
    prompt = prompts.get("router")
    assert prompt.request(ticket="Refund") == real_request
    assert (
        FakePrompts(bare_router.root / "governance/releases.json").get("router").request(ticket="Refund")
        == real_request
    )

    call_id = prompts.record(prompt, {"ticket": "Refund"}, prompt.parse("sales"))
    prompts.correct(call_id, {"queue": "billing"})
    assert [(call["inputs"], call["output"]) for call in prompts.calls] == [({"ticket": "Refund"}, {"queue": "sales"})]
    assert [(item["call_id"], item["accepted"]) for item in prompts.corrections] == [(call_id, {"queue": "billing"})]


def test_fake_renders_a_chat_template():
    prompts = FakePrompts()
    prompts.add("chat", "{% user %}\nTranslate: {{ text }}", inputs=["text"], outputs=["translation"])
    assert prompts.get("chat").messages(text="Hallo") == [{"role": "user", "content": "Translate: Hallo"}]
