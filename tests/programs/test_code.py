"""A module or a metric is pinned with everything that it imports and reads."""

import asyncio
import contextlib
import json
import subprocess

import dspy
import pytest

from promptward import runtime
from promptward.errors import PinnedFileChangedError
from support.sim_provider import format_reply

PIPELINE = """
import json, os
from pathlib import Path
import dspy
HERE = Path(__file__).parent
{header}

class Pipeline(dspy.Module):
    def __init__(self):
        self.predict = dspy.Predict(dspy.Signature("question -> answer", "Answer it."))
        {setup}

    def forward(self, question):
        {body}
"""


def write_pipeline(project, header="", setup="pass", body="return dspy.Prediction(answer=VALUE)", **files):
    project.write("myapp/__init__.py", "")
    project.write("myapp/pipeline.py", PIPELINE.format(header=header, setup=setup, body=body))
    for path, content in files.items():
        project.write(path, content)


def register(project, reference="myapp.pipeline:Pipeline", settings=""):
    project.write(
        "programs/rag.toml", f'module = "{reference}"\n{settings}\ninputs.question = "str"\noutputs.answer = "str"'
    )
    return project.run("prompt", "new", "rag")["proposal_id"]


def serve(project):
    """Call the active release from another working directory."""
    with contextlib.chdir(project.root.parent):
        return runtime.connect(project.root).get("rag").program()(question="x").answer


def release_edits(project):
    proposal = project.run("propose", "rag", "--reason", "an edit")["proposal_id"]
    project.run("evaluate", proposal, status=3)
    diff = project.run("review", proposal)["diff"]
    project.run(*project.build_approve_arguments(proposal, "--accept-unproven", "no examples", "--activate"))
    return diff


@pytest.mark.parametrize(
    ("header", "path", "template"),
    [
        ("from .helper import VALUE", "myapp/helper.py", "VALUE = '{}'"),
        ("import myapp.deep.helper\nVALUE = myapp.deep.helper.VALUE", "myapp/deep/helper.py", "VALUE = '{}'"),
        ("from shared import VALUE", "shared.py", "VALUE = '{}'"),
        (
            "import importlib\nVALUE = importlib.import_module('myapp.' + 'plugin').VALUE",
            "myapp/plugin.py",
            "VALUE = '{}'",
        ),
        ("VALUE = (HERE / 'value.txt').read_text()", "myapp/value.txt", "{}"),
        ("VALUE = json.load(open('data/value.json'))", "data/value.json", '"{}"'),
        ("VALUE = (HERE.resolve().parent / 'value.txt').read_text()", "value.txt", "{}"),
        (
            "from importlib.resources import files\nVALUE = files(__package__).joinpath('a.txt').read_text()",
            "myapp/a.txt",
            "{}",
        ),
    ],
)
def test_edit_is_reported_reviewed_and_served_only_under_a_new_version(project, header, path, template):
    write_pipeline(project, header, **{path: template.format("approved")})
    project.release(register(project))
    assert "changed" not in "".join(project.run_text("status"))
    project.write(path, template.format("edited"))
    assert serve(project) == "approved"
    assert f"{path} changed" in "".join(project.run_text("status"))
    assert f"{path} changed" in "".join(project.run_text("verify"))
    assert f"+{template.format('edited')}" in release_edits(project)
    assert serve(project) == "edited"
    project.run("rollback", "rag", "--reason", "a drill")
    assert serve(project) == "approved"


@pytest.mark.parametrize("reference", ["myapp/pipeline.py:Pipeline", "./myapp/pipeline.py:Pipeline"])
def test_import_inside_forward_is_pinned_and_needs_no_file(project, reference):
    body = "from . import helper; return dspy.Prediction(answer=helper.VALUE)"
    write_pipeline(project, body=body, **{"myapp/helper.py": "VALUE = 'approved'"})
    project.release(register(project, reference))
    project.expect_error("propose", "rag", "--reason", "x", code="no_change")
    for path in (project.root / "myapp").iterdir():
        path.unlink()
    assert serve(project) == "approved"


def test_file_added_to_a_listed_directory_is_not_served(project):
    write_pipeline(project, "VALUE = ' '.join(path.read_text() for path in sorted(HERE.glob('docs/*.md')))")
    project.write("myapp/docs/a.md", "first")
    project.release(register(project))
    project.write("myapp/docs/b.md", "second")
    assert serve(project) == "first"
    assert "myapp/docs/b.md changed" in "".join(project.run_text("status"))


def test_declared_data_is_pinned_and_a_path_to_the_live_file_fails(project):
    body = "return dspy.Prediction(answer=(HERE / 'a.txt' if question == 'x' else Path(question)).read_text())"
    write_pipeline(project, body=body, **{"myapp/a.txt": "approved"})
    project.release(register(project, settings='data = ["myapp/*.txt"]'))
    path = project.write("myapp/a.txt", "edited")
    assert serve(project) == "approved"
    with pytest.raises(PinnedFileChangedError, match=r"myapp/a\.txt"):
        runtime.connect(project.root).get("rag").program()(question=str(path))


@pytest.mark.parametrize("content", [b"\x00binary", b"x" * 1_000_001, b"ignored"], ids=["binary", "large", "ignored"])
def test_file_that_is_pinned_by_hash_fails_by_name_once_it_changes(project, content):
    subprocess.run(["git", "init", "-q", project.root], check=True)
    project.write(".gitignore", "index.bin" if content == b"ignored" else "")
    write_pipeline(project, "VALUE = len((HERE / 'index.bin').read_bytes())", **{"myapp/index.bin": content})
    project.release(register(project))
    assert serve(project) == len(content)
    assert "ignored" not in (project.root / "governance/releases.json").read_text()
    project.write("myapp/index.bin", b"other")
    with pytest.raises(PinnedFileChangedError, match=r"index\.bin"):
        serve(project)
    assert "index.bin" in project.run("verify", status=3)["problems"][0]


def test_review_lists_what_is_not_pinned_and_a_dotfile_is_never_stored(project):
    write_pipeline(project, "import sqlite3, numpy\nVALUE = open('.env').read()", **{".env": "PASSWORD=hunter"})
    proposal = register(project)
    section = project.run_text("review", proposal)[0].partition("Not pinned")[2]
    assert all(name in section for name in ("sqlite3", "numpy", ".env", "environment variables"))
    assert not project.find_files_containing("hunter")


def test_demos_from_an_unpinned_source_cannot_change(project, monkeypatch):
    monkeypatch.setenv("DEMO_COUNT", "2")
    setup = "self.predict.demos = [dspy.Example(question='a', answer='b')] * int(os.environ['DEMO_COUNT'])"
    write_pipeline(project, "VALUE = 'ok'", setup)
    project.release(register(project))
    assert serve(project) == "ok"
    monkeypatch.setenv("DEMO_COUNT", "0")
    with pytest.raises(PinnedFileChangedError, match=r"demos .*predict"):
        serve(project)


def test_edited_instructions_are_proposed_unless_a_proposal_changed_them(project):
    write_pipeline(project, "VALUE = 'ok'")
    project.release(register(project))
    path = project.root / "myapp/pipeline.py"
    path.write_text(path.read_text().replace("Answer it.", "Answer briefly."))
    release_edits(project)
    assert project.run("prompt", "show", "rag")["text"] == "Answer briefly."
    proposal = project.run("propose", "rag", "--text-file", project.write("a.txt", "Tuned."), "--reason", "x")[
        "proposal_id"
    ]
    project.run("evaluate", proposal, status=3)
    project.run(*project.build_approve_arguments(proposal, "--accept-unproven", "no examples", "--activate"))
    path.write_text(path.read_text().replace("Answer briefly.", "Answer twice."))
    assert "predict" in project.run_text("propose", "rag", "--reason", "x")[1]
    assert project.run("prompt", "show", "rag", "--version", "1.3.0")["text"] == "Tuned."


def test_model_created_in_forward_is_refused_when_it_is_proposed(project):
    write_pipeline(project, body="return self.predict(question=question, lm=dspy.LM('openai/other'))")
    flags = ("--module", "myapp.pipeline:Pipeline", "--input", "question", "--output", "answer")
    assert "myapp/pipeline.py" in project.expect_error("prompt", "new", "rag", *flags, code="invalid_program")


def test_other_model_is_refused_before_its_request_is_sent(project):
    header = f"OTHER = dspy.LM('openai/other', api_base='{project.server.url}', api_key='unused')"
    body = "try: return self.predict(question=question, lm=OTHER)\n        except Exception: return None"
    write_pipeline(project, header, body=body)
    project.release(register(project))
    assert "openai/other" in project.expect_error("run", "rag", "--input", "question=x", code="invalid_program")
    assert not project.server.requests


def test_async_module_is_scored_and_served(project):
    write_pipeline(project, body="return await self.predict.acall(question=question)")
    path = project.root / "myapp/pipeline.py"
    path.write_text(path.read_text().replace("def forward", "async def aforward"))
    project.server.answer = lambda request: format_reply("yes", request.body, request.system, fenced=False)
    project.release(register(project))
    project.run("dataset", "import", "rag", project.write("a.csv", "question,answer,split\nwhy,yes,val\nhow,no,val"))
    result = project.run("score", "rag")
    assert (result["mean"], result["calls"]) == (0.5, 2)
    prompt = runtime.connect(project.root).get("rag")
    with dspy.context(lm=prompt.lm(base_url=project.server.url)):
        assert asyncio.run(prompt.program().acall(question="x")).answer == "yes"


TOOLS = '''
def get_price(product: str) -> str:
    """Return a product's price."""
    return "12 euros"
'''


def test_react_agent_is_pinned_with_its_tools(project):
    agent = "import dspy\nfrom .tools import get_price\nagent = dspy.ReAct('question -> answer', tools=[get_price])"
    project.write("myapp/agent.py", agent)
    project.write("myapp/tools.py", TOOLS)

    def respond(request):
        price = "12 euros" in json.dumps(request.body["messages"])
        call = (
            {"name": "submit", "args": {"answer": "12 euros"}}
            if price
            else {"name": "get_price", "args": {"product": "tent"}}
        )
        fields = {"next_thought": "Ok", "tool_calls": json.dumps({"tool_calls": [call]})}
        return "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())

    project.server.answer = respond
    project.release(register(project, "myapp.agent:agent"))
    project.write("myapp/tools.py", TOOLS.replace("12", "99").replace("product: str", "product: str, size: int = 1"))
    assert project.run("run", "rag", "--input", "question=Price?")["output"] == {"answer": "12 euros"}
    assert "+program.module.state.tools.get_price.parameters.size.type" in release_edits(project)


def test_metric_is_pinned_with_its_helper(project):
    project.write("scoring/metric.py", "from .weights import SCORE\ndef score(gold, prediction): return SCORE")
    project.write("scoring/weights.py", "SCORE = 0.25")
    program = (
        'inputs.ticket = "str"\noutputs.queue = "str"\nmetric = { kind = "python", function = "scoring.metric:score" }'
    )
    project.start(sizes=(0, 4, 0), program=program)
    project.write("scoring/weights.py", "SCORE = 0.75")
    assert project.run("score", "router")["mean"] == 0.25
    assert "scoring/weights.py changed" in "".join(project.run_text("status"))
    proposal = project.run("policy", "propose")["proposal_id"]
    assert "+SCORE = 0.75" in project.run("review", proposal)["diff"]
    project.release(proposal)
    assert project.run("score", "router")["mean"] == 0.75
