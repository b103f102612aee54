"""Chat templates, tools, structured outputs and images: the application's request is the one that was evaluated."""

import base64
import json

import dspy
import pytest
from openai import OpenAI

from promptward import Workbench, runtime
from support.model_server import build_tool_reply

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(64))
PNG_URL = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
TEMPLATE = """\
{% system %}
You help {{ customer.name }}.
{% user %}
Hi
{% assistant %}
Hello
{% history %}
{% user %}
{% for document in documents %}
[{{ loop.index }}] {{ document }}
{% endfor %}
{% if note %}
Note: {{ note }}
{% endif %}
{{ question }}
"""
CHAT_PROGRAM = """
inputs = { customer = "json", documents = "list", note = { optional = true }, question = "str", earlier = "history" }
outputs.answer = "str"
"""
TOOLS_PROGRAM = """
inputs = { question = "str", earlier = "history" }
outputs = { calls = "tool_calls", reply = "str" }
[[tools]]
name = "get_weather"
description = "The weather."
parameters.type = "object"
parameters.required = ["city"]
parameters.properties = { city = { type = "string", description = "Where." }, days.type = "integer" }
"""
MODELS = """
from typing import Literal
from pydantic import BaseModel, Field

class Line(BaseModel):
    kind: Literal["fee"]
    amount: float = Field(gt=0)

class Invoice(BaseModel):
    vendor: str
    lines: list[Line]
    note: str | None = None
    currency: str = "EUR"

class Tree(BaseModel):
    children: list["Tree"]

class Open(BaseModel):
    totals: dict[str, int]
"""
WEATHER_CALL = {"name": "get_weather", "arguments": {"city": "Tromsø"}}


def send_everywhere(project, **inputs):
    """Send `inputs` through evaluation, OpenAI's client and DSPy. Return the common request and the outputs."""
    prompt = runtime.connect(project.root).get("router")
    project.server.requests.clear()
    with Workbench(project.root) as workbench:
        evaluated = workbench.prompts.run("router", inputs).output
    with OpenAI(base_url=project.server.url, api_key="unused") as client:
        message = client.chat.completions.create(**prompt.request(**inputs)).choices[0].message
    with dspy.context(lm=prompt.lm(base_url=project.server.url)):
        prediction = prompt.program()(**inputs)
    first, *others = (request.body for request in project.server.requests)
    assert others == [first, first]
    assert evaluated == prompt.parse(message) == prompt.parse(message.model_dump()) == dict(prediction)
    return first, evaluated


def expect_new_error(project, text, *flags, code="lint_failed"):
    arguments = ("prompt", "new", "router", "--text-file", project.write("prompt.txt", text), *flags)
    message = project.expect_error(*arguments, code=code, status=3 if code == "lint_failed" else 1)
    assert not project.server.requests
    return message


def test_chat_template(project):
    project.release(project.new(TEMPLATE, program=CHAT_PROGRAM))
    earlier = [{"role": "user", "content": "One"}, {"role": "assistant", "content": "Two"}]
    inputs = {"customer": {"name": "Ada"}, "documents": ["{{ question }}", "B"], "question": "Why?", "earlier": earlier}
    assert send_everywhere(project, **inputs)[0]["messages"] == [
        {"role": "system", "content": "You help Ada."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Hello"},
        *earlier,
        {"role": "user", "content": "[1] {{ question }}\n[2] B\nWhy?"},
    ]
    assert "loops" in project.expect_error("prompt", "export", "router", "a.json", code="unsupported_operation")


def test_demos_and_the_format_instruction_join_a_template(project):
    program = 'demos = [{ question = "A?", answer = 1 }]\ninputs.question = "str"\noutputs.answer = "int"'
    project.release(project.new("{% user %}\nQ: {{ question }}", program=program))
    project.server.answer = lambda _: "2"
    system, *turns = send_everywhere(project, question="B?")[0]["messages"]
    assert "integer" in system["content"]
    assert [turn["content"] for turn in turns] == ["Q: A?", "1", "Q: B?"]


@pytest.mark.parametrize(
    ("text", "detail"),
    [
        ("{% user %}{{ ticket }} {{ tiket }}", "variable tiket"),
        ("{% system %}A{% user %}B", "input ticket"),
        ("{% user %}{{ ticket.title }}", "its type is text"),
        ("{% history %}{% user %}{{ ticket }}", "type history"),
        ("{% user %}{{ ticket }}{% include 'tone' %}", "snippet 'tone'"),
        ("{% user %}\n{% if ticket %}", "line 2"),
    ],
)
def test_invalid_template_is_refused(project, text, detail):
    assert detail in expect_new_error(project, text, "--input", "ticket", "--output", "queue")


def test_tools(project):
    project.release(project.new("Help.", program=TOOLS_PROGRAM))
    project.server.answer = lambda _: build_tool_reply(WEATHER_CALL)
    body, output = send_everywhere(project, question="Cold?", earlier=[])
    assert output == {"calls": [WEATHER_CALL], "reply": ""}
    assert body["tools"][0]["function"]["parameters"]["properties"]["city"]["description"] == "Where."

    call = build_tool_reply(WEATHER_CALL)["choices"][0]["message"] | {"refusal": None}
    project.server.answer = lambda _: "Yes."
    earlier = [call, {"role": "tool", "tool_call_id": "call_0", "content": "-5"}]
    body, output = send_everywhere(project, question="Cold?", earlier=earlier)
    assert [message["role"] for message in body["messages"]] == ["system", "user", "assistant", "tool"]
    assert output == {"calls": [], "reply": "Yes."}


@pytest.mark.parametrize(
    ("label", "calls", "score"),
    [
        (WEATHER_CALL, [WEATHER_CALL], 1),
        (WEATHER_CALL, [WEATHER_CALL | {"arguments": {"city": "Oslo"}}], 0.5),
        (WEATHER_CALL, [WEATHER_CALL | {"arguments": {"city": "Tromsø", "days": 2}}], 0.75),
        (WEATHER_CALL, [WEATHER_CALL, WEATHER_CALL], 0.5),
        (WEATHER_CALL, [WEATHER_CALL | {"arguments": '{"city": "Tromsø"'}], 0),
        (WEATHER_CALL, [WEATHER_CALL | {"name": "other"}], 0),
        (WEATHER_CALL, [], 0),
        (None, [WEATHER_CALL], 0),
        (None, [], 1),
    ],
)
def test_tool_match(project, label, calls, score):
    project.release(project.new("Help.", program=TOOLS_PROGRAM))
    project.run(
        "dataset",
        "import",
        "router",
        project.write_jsonl("a.jsonl", [{"question": "?", "calls": label, "split": "val"}]),
    )
    project.server.answer = lambda _: build_tool_reply(*calls) if calls else "Hello."
    assert project.run("score", "router")["mean"] == score


def test_tool_descriptions_are_a_text_that_survives_a_program_edit(project):
    project.release(project.new("Help.", program=TOOLS_PROGRAM))
    typo = project.write("tools.txt", "get_wether: A forecast.")
    arguments = ("propose", "router", "--text-file", typo, "--predictor", "tools", "--reason", "x")
    assert "get_wether" in project.expect_refusal(*arguments, code="lint_failed")
    proposal = project.propose(
        "get_weather: A forecast.\n  For one city.\nget_weather.city: Where.\n", "--predictor", "tools"
    )
    project.run("evaluate", proposal, status=3)
    project.run(*project.build_approve_arguments(proposal, "--accept-unproven", "no examples", "--activate"))
    function = runtime.connect(project.root).get("router").request(question="?", earlier=[])["tools"][0]["function"]
    assert function["description"] == "A forecast.\nFor one city."
    project.write("programs/router.toml", TOOLS_PROGRAM.replace("Where.", "A city."))
    project.run("propose", "router", "--reason", "x")
    text = project.run("prompt", "show", "router", "--version", "1.2.0")["texts"]["tools"]
    assert text == "get_weather: A forecast.\n  For one city.\nget_weather.city: A city.\nget_weather.days:\n"


def test_structured_output_is_enforced_and_scored_per_field(project):
    project.write("models.py", MODELS)
    project.release(project.new("Extract.", "--input", "text", "--output", "invoice:schema=models:Invoice"))
    invoice = {"vendor": "Acme", "lines": [{"kind": "fee", "amount": 2}], "note": None}
    project.server.answer = lambda _: json.dumps(invoice | {"currency": None})
    body, output = send_everywhere(project, text="An invoice")
    schema = body["response_format"]["json_schema"]["schema"]
    assert list(schema["properties"]) == schema["required"] == ["vendor", "lines", "currency", "note"]
    assert schema["properties"]["lines"]["items"]["additionalProperties"] is False
    assert output == {"invoice": invoice}
    row = {"text": "a", "invoice": {"vendor": "Acme", "lines": [{"kind": "fee", "amount": 3}]}, "split": "val"}
    project.run("dataset", "import", "router", project.write_jsonl("a.jsonl", [row]))
    assert project.run("score", "router")["mean"] == pytest.approx(2 / 3)
    project.write("models.py", MODELS.replace("vendor", "seller"))
    assert "differs from 1.0.0" in "".join(project.run_text("status"))


def test_output_that_is_not_an_object_is_wrapped_in_one(project):
    project.write(
        "tags.json", json.dumps({"type": "array", "items": {"$ref": "#/$defs/a"}, "$defs": {"a": {"const": "x"}}})
    )
    project.release(project.new("Tag.", "--input", "text", "--output", "tags:schema=tags.json"))
    project.server.answer = lambda _: '{"tags": ["x"]}'
    body, output = send_everywhere(project, text="a")
    assert (body["response_format"]["json_schema"]["schema"]["required"], output) == (["tags"], {"tags": ["x"]})


@pytest.mark.parametrize(
    ("model", "code", "detail"),
    [
        ("Tree", "invalid_program", "#/$defs/Tree"),
        ("Open", "lint_failed", "value.totals"),
        ("Literal", "invalid_program", "Pydantic"),
    ],
)
def test_schema_that_cannot_be_sent_is_refused(project, model, code, detail):
    project.write("models.py", MODELS)
    flags = ("--input", "text", "--output", f"value:schema=models:{model}")
    assert detail in expect_new_error(project, "Extract.", *flags, code=code)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_null_is_a_label_of_a_nullable_output(project, name):
    project.release(
        project.new("Extract.", program='inputs.text = "str"\noutputs.time.schema.type = ["string", "null"]')
    )
    rows = [{"text": "a", "time": "7 pm"}, {"text": "b", "time": None}, {"text": "c", "time": "8"}]
    project.write("a.csv", "text,time\na,7 pm\nb,\nc,8")
    project.write_jsonl("a.jsonl", rows)
    project.run("dataset", "import", "router", name, "--set", "split=train")
    assert {row["text"]: row["time"] for row in project.examples()} == {row["text"]: row["time"] for row in rows}


def test_image_is_sent_as_a_part(project):
    project.release(project.new("Look.", "--input", "question", "--input", "photo:image", "--output", "answer"))
    content = send_everywhere(project, question="What?", photo=project.write("a.png", PNG))[0]["messages"][-1][
        "content"
    ]
    assert content[1] == {"type": "image_url", "image_url": {"url": PNG_URL}}
    assert "What?" in content[0]["text"]
    project.run("run", "router", "--input", "question=a", "--input-file", "photo=a.png")
    with pytest.raises(ValueError, match="photo should be bytes"):
        runtime.connect(project.root).get("router").request(question="a", photo=str(project.root / "a.png"))


@pytest.mark.both_databases
def test_image_is_stored_once_by_hash_and_erased_with_its_customer(project):
    def count_images():
        return project.execute_sql("SELECT count(*) FROM blobs WHERE substr(content, 1, 5) = 'data:'")[0][0]

    project.configure(task={"max_tokens": 10})
    project.release(project.new("Look.", "--input", "photo:image", "--output", "answer"))
    project.write("data/a.png", PNG)
    project.run("dataset", "import", "router", project.write("data/a.csv", "photo,answer,split\na.png,queue-a,val"))
    (project.root / "data/a.png").unlink()
    assert project.run("score", "router", "--max-tokens", 60_000)["mean"] == 1
    assert project.server.requests[-1].last == [{"type": "image_url", "image_url": {"url": PNG_URL}}]
    assert project.examples()[0]["photo"] == PNG_URL

    prompts = runtime.connect(project.root)
    prompts.record(prompts.get("router"), {"photo": PNG}, {"answer": "a"})
    # These bytes encode to text that has the form of an AWS key.
    other = PNG + base64.b64decode("///" + "/AKIA" + "IOSFODNN7EXAMPLE" + "////")
    prompts.correct(
        prompts.record(prompts.get("router"), {"photo": other}, {"answer": "a"}, customer="acme"), {"answer": "b"}
    )
    assert project.curate()["added"] == 1
    assert count_images() == 2
    assert base64.b64encode(other).decode() in json.dumps(project.examples())
    project.run("forget", "acme")
    assert count_images() == 1
    assert project.run("verify")["problems"] == []


@pytest.mark.parametrize(
    ("cell", "detail"),
    [("large.png", "100.0 MB"), ("a.csv", "PNG, JPEG"), ("../outside.png", "under the table's"), ("no.png", "no.png")],
)
def test_invalid_image_is_refused_with_its_row(project, cell, detail):
    project.release(project.new("Look.", "--input", "photo:image", "--output", "answer"))
    project.write("outside.png", PNG)
    with project.write("data/large.png", PNG).open("ab") as file:
        file.truncate(100_000_000)
    path = project.write("data/a.csv", f"photo,answer\n{cell},a")
    message = project.expect_error("dataset", "import", "router", path, code="invalid_rows")
    assert detail in message
    assert "2: photo" in message
