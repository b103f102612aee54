import json

import pytest
import yaml

from promptward import Workbench, runtime
from promptward.errors import PromptImportError
from promptward.integrations.mlflow.connection import MlflowConnection
from promptward.workspace import Settings, Workspace
from support.project import SEED

BRACES = 'Reply as {"ok": true}, or {} if none. Text: {{text}}'
LANGFUSE = [
    {
        "name": "team/reply",
        "version": 2,
        "prompt": f"@@@langfusePrompt:name=tone|label=production@@@ {BRACES}",
        "config": {"t": 1},
    },
    {"name": "team/reply", "version": 1, "prompt": "Old {{text}}", "labels": ["production"]},
    {"name": "tone", "version": 1, "prompt": "Be kind.", "labels": ["production"]},
    {
        "name": "chat",
        "version": 1,
        "prompt": [
            {"role": "system", "content": "Help."},
            {"type": "placeholder", "name": "earlier"},
            {"role": "user", "content": "{{question}}"},
        ],
    },
    {"name": "logic", "version": 1, "prompt": "{{#if a}}x{{/if}}"},
    {"name": "loose", "version": 1, "prompt": "@@@langfusePrompt:name=gone|version=1@@@"},
    {"name": "circle", "version": 1, "prompt": "@@@langfusePrompt:name=circle|version=1@@@"},
]


def test_langfuse_import_creates_proposals_without_activating(project):
    result = project.run("prompt", "import", "langfuse", project.write("export.json", json.dumps(LANGFUSE)))
    assert [proposal["prompt_id"] for proposal in result["proposed"]] == ["team.reply", "tone", "chat"]
    assert project.run("status")["active"] == []
    assert project.run("prompt", "show", "team.reply")["text"] == f"Be kind. {BRACES}"
    assert project.run("prompt", "show", "chat")["inputs"] == ["earlier", "question"]
    assert [reason.partition(":")[0] for reason in result["skipped"]] == [
        "logic",
        "loose",
        "circle",
        *["team/reply"] * 2,
    ]

    labelled_result = project.run(
        "prompt", "import", "langfuse", "export.json", "--label", "production", "--name", "team/reply"
    )
    assert (
        project.run("prompt", "show", "team.reply", "--version", labelled_result["proposed"][0]["prompt_version"])[
            "text"
        ]
        == "Old {{text}}"
    )


def test_mlflow_import_selects_latest_version_or_alias(project, tmp_path):
    uri = f"sqlite:///{tmp_path / 'source.db'}"
    workspace = Workspace(project.root)
    client = MlflowConnection(
        workspace, Settings.from_workspace(workspace).replace(mlflow={"tracking_uri": uri})
    ).create_client()
    client.register_prompt("summary", "Summarize {{ doc }}.")
    client.register_prompt(
        "summary", [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "{{doc}}"}]
    )
    client.register_prompt("dotted", "Greet {{ user.name }}.")
    client.set_prompt_alias("summary", "live", 1)
    result = project.run("prompt", "import", "mlflow", uri)
    assert project.run("prompt", "show", "summary")["text"] == "Be brief."
    project.release(next(item["proposal_id"] for item in result["proposed"] if item["prompt_id"] == "dotted"))
    assert runtime.connect(project.root).get("dotted").messages(user={"name": "Ada"})[0]["content"] == "Greet Ada."
    project.run("prompt", "import", "mlflow", uri, "--label", "live", "--id", "aliased")
    assert project.run("prompt", "show", "aliased")["text"] == "Summarize {{ doc }}."
    client.set_prompt_alias("summary", "1", 2)
    project.run("prompt", "import", "mlflow", uri, "--label", "1", "--id", "numbered")
    assert project.run("prompt", "show", "numbered")["text"] == "Be brief."
    assert "nowhere.db" in project.expect_error(
        "prompt", "import", "mlflow", "sqlite:///nowhere.db", code="mlflow_misconfigured"
    )


PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "Where."}, "days": {"type": "integer"}},
    "required": ["city"],
}
TOOL = {"type": "function", "function": {"name": "get_weather", "description": "A forecast.", "parameters": PARAMETERS}}
CHAT = [
    {"role": "system", "content": "Help {{name}}."},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello"},
    {"type": "placeholder", "name": "earlier"},
    {"role": "user", "content": "Q: {{question}}"},
]
PROMPTY_BODY = "system:\nHelp {{name}}.\n\nuser:\nHi\nassistant:\nHello\nHISTORY\nuser:\nQ: {{question}}\n"
PROMPTY_TOOL = {
    "name": "get_weather",
    "kind": "function",
    "description": "A forecast.",
    "parameters": [
        {"name": "city", "kind": "string", "description": "Where.", "required": True},
        {"name": "days", "kind": "integer"},
    ],
}
HISTORY_LOOP = "{% for item in earlier %}\n{{item.role}}:\n{{item.content}}\n{% endfor %}"


def format_prompty(settings, history):
    return f"---\n{yaml.safe_dump(settings)}---\n{PROMPTY_BODY.replace('HISTORY', history)}"


@pytest.mark.parametrize(
    ("source", "name", "content"),
    [
        ("langfuse", "a.json", json.dumps({"name": "a", "prompt": CHAT, "config": {"tools": [TOOL]}})),
        ("file", "a.prompt.yml", yaml.safe_dump({"messages": CHAT, "tools": [TOOL]})),
        ("file", "a.prompty", format_prompty({"model": {"parameters": {"tools": [TOOL]}}}, HISTORY_LOOP)),
        (
            "file",
            "a.prompty",
            format_prompty({"inputs": [{"name": "earlier", "kind": "thread"}], "tools": [PROMPTY_TOOL]}, "{{earlier}}"),
        ),
    ],
    ids=["langfuse", "github", "prompty 1", "prompty 2"],
)
def test_chat_prompt_keeps_its_roles_variables_and_tools(project, source, name, content):
    project.release(project.run("prompt", "import", source, project.write(name, content))["proposed"][0]["proposal_id"])
    earlier = [{"role": "user", "content": "Earlier"}]
    request = runtime.connect(project.root).get("a").request(name="Ada", question="Cold?", earlier=earlier)
    assert request["tools"] == [TOOL]
    assert request["messages"] == [
        {"role": "system", "content": "Help Ada."},
        *CHAT[1:3],
        *earlier,
        {"role": "user", "content": "Q: Cold?"},
    ]
    assert "differs" not in "".join(project.run_text("status"))


def test_dspy_program_round_trips(project):
    import dspy

    program = dspy.Predict(dspy.Signature("text -> label", BRACES))
    program.demos = [dspy.Example(text="Hi", label="greeting", augmented=True)]
    program.save(project.root / "saved.json")
    arguments = ("prompt", "import", "dspy", "saved.json")
    assert "--input" in project.expect_error(*arguments, code="prompt_import_failed")
    assert (
        "--demos keeps" in project.run(*arguments, "--input", "text", "--output", "label", "--id", "bare")["skipped"][0]
    )
    project.release(
        project.run(*arguments, "--input", "text", "--output", "label", "--demos")["proposed"][0]["proposal_id"]
    )

    project.run("prompt", "export", "saved", "state.json", "--format", "dspy")
    loaded = dspy.Predict("text -> label")
    loaded.load(project.root / "state.json")
    assert (loaded.signature.instructions, loaded.demos) == (BRACES, [{"text": "Hi", "label": "greeting"}])

    project.run("prompt", "export", "saved", "messages.json")
    exported = json.loads((project.root / "messages.json").read_text())["messages"]
    rendered = [message | {"content": message["content"].replace("{{text}}", "Bye")} for message in exported]
    assert rendered == runtime.connect(project.root).get("saved").messages(text="Bye")


def test_dspy_module_import_requires_every_predictor(project):
    steps = "".join(f"        self.{name} = dspy.Predict('a -> b')\n" for name in ("one", "two"))
    project.write("m.py", f"import dspy\nclass M(dspy.Module):\n    def __init__(self):\n{steps}")
    project.run("prompt", "new", "m", "--module", "m.py:M", "--input", "a", "--output", "b")
    saved = {name: {"demos": [], "signature": {"instructions": f"Do {name}."}} for name in ("two", "one")}
    arguments = ("prompt", "import", "dspy", "m.json")
    project.write("m.json", json.dumps({"two": saved["two"]}))
    assert "one, two" in project.expect_error(*arguments, code="prompt_import_failed")
    project.write("m.json", json.dumps(saved | {"metadata": {}}))
    project.run(*arguments)
    assert project.run("prompt", "show", "m")["texts"] == {"one": "Do one.", "two": "Do two."}
    assert "pickle" in project.expect_error(
        "prompt", "import", "dspy", project.write("m.pkl", "x"), code="unsupported_format"
    )


def test_import_uses_the_baseline_of_its_environment(bare_router):
    proposal = bare_router.propose("Staging text.")
    bare_router.run("evaluate", proposal, "--env", "staging", status=3)
    digest = bare_router.run("review", proposal, "--env", "staging")["digest"]
    bare_router.run(
        "approve", proposal, "--digest", digest, "--accept-unproven", "a test", "--activate", "--env", "staging"
    )

    def import_text(text):
        path = bare_router.write("export.json", json.dumps([{"name": "router", "version": 1, "prompt": text}]))
        with Workbench(bare_router.root, env="staging") as workbench:
            return workbench.prompts.import_from("langfuse", path)

    with pytest.raises(PromptImportError, match="active release"):
        import_text("Staging text.")
    assert import_text(SEED).proposed[0].prompt_version == "1.2.0"
