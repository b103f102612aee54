"""Each application in examples/ goes through the whole loop, on a scripted model."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.model_server import build_tool_reply
from support.sim_provider import format_reply

EXAMPLES = Path(__file__).parents[2] / "examples"
LESSON = "Mind the conventions"


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def answer_rag(request, is_improved):
    question = re.findall(r"<question>\n(.*)", request.last)[-1]
    answer = next(row["answer"] for row in read_rows(EXAMPLES / "rag/examples.jsonl") if row["question"] == question)
    assert answer in request.last  # the search found the article
    return format_reply(answer if is_improved else "Unknown", request.body, request.system, fenced=False)


def answer_assistant(request, is_improved):
    chats = (row["messages"] for row in read_rows(EXAMPLES / "assistant/chats.jsonl"))
    reply = next((reply for question, reply in chats if question["content"] == request.last), {})
    if is_improved and "tool_calls" in reply:
        return build_tool_reply(*(call["function"] for call in reply["tool_calls"]))
    return "How can I help?"


def answer_extraction(request, is_improved):
    assert request.body["response_format"]["json_schema"]["strict"]
    rows = read_rows(EXAMPLES / "extraction/examples.jsonl")
    order = next(row["order"] for row in rows if row["email"] == request.last)
    return json.dumps(order if is_improved else order | {"items": []})


# The scripted answer, the application's input, and a correction.
SCENARIOS = {
    "rag": (answer_rag, lambda rows: rows[0]["question"], "answer=Ask the shop"),
    "assistant": (
        answer_assistant,
        lambda rows: next(row["messages"][0]["content"] for row in rows if "tool_calls" in row["messages"][1]),
        'tool_calls={"name": "check_stock", "arguments": {"product": "rope"}}',
    ),
    "extraction": (
        answer_extraction,
        lambda rows: rows[0]["email"],
        'order={"customer": {"name": "Zed"}, "items": [], "shipping": "express"}',
    ),
}


def run_application(project, argument):
    environment = os.environ | {"OPENAI_BASE_URL": project.server.url, "OPENAI_API_KEY": "unused"}
    command = [sys.executable, project.root / "app.py", argument]
    process = subprocess.run(command, cwd=project.root.parent, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return re.search(r"Version (\S+), call (\w+)", process.stdout).groups()


@pytest.mark.parametrize("name", SCENARIOS)
def test_example_goes_through_the_loop(project, name):
    answer, select_input, correction = SCENARIOS[name]

    def respond(request):
        if not request.is_reflection:
            # The assistant improves only through a tool's description.
            return answer(request, LESSON in json.dumps(request.body.get("tools") or request.system))
        if fenced := re.search(r"```\n(.*?)\n```", request.last, re.DOTALL):
            return f"```\n{fenced[1]}\n{LESSON}.\n```"
        return LESSON

    project.server.answer = respond
    shutil.copytree(EXAMPLES / name, project.root, dirs_exist_ok=True)
    commands = re.search(rf"## {name}\s+```sh\n(.*?)```", (EXAMPLES / "README.md").read_text(), re.DOTALL)[1]
    for command in commands.splitlines():
        project.run(*shlex.split(command)[1:])
    project.release("p-1")
    assert project.run("score", name)["mean"] < 0.6

    proposal = project.run("optimize", name, "--max-calls", 400)["proposal_id"]
    assert project.run("evaluate", proposal)["verdict"] == "candidate_better"
    assert re.search(rf"^\+.*{LESSON}", project.run("review", proposal)["diff"], re.MULTILINE)
    assert project.release(proposal) == "1.1.0"

    argument = select_input(read_rows(next(project.root.glob("*.jsonl"))))
    project.server.requests.clear()
    version, call_id = run_application(project, argument)
    served_body = project.server.requests[0].body
    [input_name] = set(project.run("prompt", "show", name)["inputs"]) - {"history"}
    project.run("run", name, "--input", f"{input_name}={argument}")
    assert (version, served_body) == ("1.1.0", project.server.requests[-1].body)

    project.run("trace", "add", name, "--call", call_id, "--accepted", correction)
    assert project.curate(name)["traces"] == 1
    project.run("rollback", name, "--reason", "a drill")
    assert run_application(project, argument)[0] == "1.0.0"
    assert project.run("verify")["problems"] == []
