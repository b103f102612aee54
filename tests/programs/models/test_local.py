import json

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("local_model")]
SMALLEST_MODEL = {"name": "local/HuggingFaceTB/SmolLM2-360M-Instruct", "base_url": None}


def test_embedded_model_scores_and_follows_output_types(project):
    project.configure(task=SMALLEST_MODEL, reflection=SMALLEST_MODEL)
    program = '[inputs]\nquestion = "str"\n[outputs]\nanswer = "str"\n[metric]\nkind = "contains"'
    project.release(project.new("Answer briefly.", name="quiz", program=program))
    rows = "question,answer,split\nWhat is the capital of France?,Paris,val\nWhat is the capital of Japan?,Tokyo,val"
    project.run("dataset", "import", "quiz", project.write("quiz.csv", rows))
    result = project.run("score", "quiz")
    assert (result["mean"], result["cost_usd"]) == (1, 0)

    project.release(
        project.new("Describe it.", "--input", "q", "--output", "n:int", "--output", "ok:bool", name="typed")
    )
    project.run("dataset", "import", "typed", project.write("typed.csv", "q,n,ok,split\nTwo cats,2,true,val"))
    assert project.run("score", "typed")["unparsable"] == 0


@pytest.mark.thorough
def test_embedded_model_reflects(project):
    project.configure(task=SMALLEST_MODEL, reflection=SMALLEST_MODEL)
    project.release(project.new("Route it.", "--input", "ticket", "--output", "queue:choice=left,right"))
    rows = [
        f"{text} {index},{queue}"
        for index in range(25)
        for text, queue in (("Refund order", "left"), ("Fix tap", "right"))
    ]
    project.run("dataset", "import", "router", project.write("rows.csv", "\n".join(["ticket,queue", *rows])))
    assert project.run("score", "router")["unparsable"] == 0
    assert 0 < project.run("optimize", "router", "--max-calls", 80)["calls"] <= 80
    assert not project.server.requests


def test_invalid_gguf_file_raises_model_load_error(project):
    project.configure(task={"name": f"local/{project.write('empty.gguf', 'nothing')}", "base_url": None})
    project.start(sizes=(0, 1, 0))
    assert "empty.gguf" in project.expect_error("score", "router", code="model_load_failed")


def test_embedded_model_follows_a_chat_template_a_schema_and_tools(project):
    project.configure(task=SMALLEST_MODEL | {"max_tokens": 60})
    template = "{% user %}\nCapital of France?\n{% assistant %}\nParis\n{% user %}\nCapital of {{ country }}?"
    project.release(project.new(template, "--input", "country", "--output", "city", name="chat"))
    assert "Tokyo" in project.run("run", "chat", "--input", "country=Japan")["output"]["city"]

    schema = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"]}}, "required": ["city"]}
    project.write("city.json", json.dumps(schema))
    project.release(project.new("Extract the city.", "--input", "text", "--output", "a:schema=city.json", name="typed"))
    assert project.run("run", "typed", "--input", "text=I live in Rome.")["output"] == {"a": {"city": "Rome"}}

    project.write("tools.json", json.dumps([{"name": "get_weather", "parameters": schema}]))
    project.release(project.new("Call a tool.", "--input", "question", "--tools", "tools.json"))
    output = project.run("run", "router", "--input", "question=What is the weather in Oslo?")["output"]
    assert output["tool_calls"] == [{"name": "get_weather", "arguments": {"city": "Oslo"}}]
