import json

import pytest

from promptward.programs.metrics.base import MetricInput
from promptward.programs.metrics.registry import pin_metric
from support.model_server import ErrorReply


def score_one_example(project, output_type, metric, label, reply, **options):
    program = f'[inputs]\nq = "str"\n[outputs]\na = "{output_type}"\n[metric]\n{metric}'
    project.release(project.new(program=program))
    project.run(
        "dataset", "import", "router", project.write("r.jsonl", json.dumps({"q": "?", "a": label, "split": "dev"}))
    )
    project.server.answer = reply if callable(reply) else lambda _: reply
    return project.run("score", "router", **options)


MIX = 'kind = "mix"\nparts = [{ kind = "exact_match", weight = 3 }, { kind = "regex", pattern = "^P" }]'


@pytest.mark.parametrize(
    ("output_type", "metric", "label", "reply", "score", "feedback"),
    [
        ("str", 'kind = "exact_match"', "Paris", "paris", 0, 'a should be "Paris", not "paris".'),
        ("str", 'kind = "exact_match"\nignore_case = true', "Paris", "paris", 1, None),
        ("str", 'kind = "exact_match"', "Orle\u0301ans", "Orl\u00e9ans", 1, None),
        ("json", 'kind = "field_match"', {"x": 1, "y": 2}, '{"x": 1, "y": 3}', 0.5, "a.y should be 2, not 3."),
        ("list", 'kind = "set_f1"', ["p", "q"], '["q", "r"]', 0.5, 'a lacks "p". a should not have "r".'),
        ("list", 'kind = "set_f1"', [], "[]", 1, None),
        ("float", 'kind = "numeric"\ntolerance = 0.1', 1.0, "1.1", 1, None),
        ("float", 'kind = "numeric"\nrelative_tolerance = 0.01', 100, "102", 0, "within 1 of 100"),
        ("str", 'kind = "contains"', "Paris", "It is Paris.", 1, None),
        ("str", 'kind = "contains"\nphrases = ["sorry", "refund"]', None, "So sorry.", 0.5, 'contain "refund"'),
        ("str", "kind = \"regex\"\npattern = '^\\d+$'", None, "12a", 0, "should match the pattern"),
        ("str", 'kind = "valid_json"', None, "{'a': 1}", 0, "not valid JSON"),
        ("str", 'kind = "valid_json"', None, "NaN", 0, "not valid JSON"),
        ("str", 'kind = "chrf"', ["Nice", "Orl\u00e9ans"], "Orle\u0301ans", 1, None),
        ("str", 'kind = "chrf"', "abcdef", "uvwxyz", 0, "chrF is 0 of 100"),
        (
            "str",
            'kind = "chrf"',
            "abcdefgh",
            "abcdefxy",
            (6 / 8 + 5 / 7 + 4 / 6 + 3 / 5 + 2 / 4 + 1 / 3) / 6,
            "is 59 of",
        ),
        ("str", MIX, "Paris", "Pau", 0.25, 'a should be "Paris"'),
    ],
)
def test_metric_returns_a_score_and_feedback(project, output_type, metric, label, reply, score, feedback):
    result = score_one_example(project, output_type, metric, label, reply)
    assert result["mean"] == pytest.approx(score)
    assert feedback in "".join(result["commonest_mistakes"]) if feedback else not result["commonest_mistakes"]


TEXT = {"type": "string"}
CHOICE = {"type": "string", "enum": ["relevant", "not relevant"]}


@pytest.mark.parametrize(
    ("metric", "schema", "label", "output", "score"),
    [
        ("contains", TEXT, "relevant", "irrelevant", 0),
        ("contains", TEXT, "relevant", "non-relevant", 0),
        ("contains", TEXT, "relevant", "Irrelevant? No: _relevant_.", 1),
        ("contains", CHOICE, "relevant", "not relevant", 0),
        ("contains", TEXT, "card", "card_arrival", 0),
        ("contains", TEXT, "can", "I can't", 0),
        ("contains", TEXT, "Oslo", "Oslo's harbour", 1),
        ("contains", TEXT, "C", "C++", 0),
        ("contains", TEXT, "C++", "In C++, yes", 1),
        *(("contains", TEXT, "5", output, 0) for output in ("15", "5.5", "0.5", "-5", "5,000", "5 000", "1/5")),
        ("contains", TEXT, "1000", "About 1,000 moons", 1),
        ("contains", TEXT, "5", "It costs $5.", 1),
        ("contains", TEXT, "東京", "首都は東京です", 1),
        ("contains", TEXT, "कम", "कमी", 0),
        ("contains", TEXT, ["two", "2"], "It has 2 moons", 1),
        ("contains", {"type": "integer"}, 5, 15, 0),
        ("contains", {"type": "array"}, ["red", "blue"], ["dark red", "bluegrass"], 0.5),
        ("contains", {"type": "array"}, [], ["red"], 0),
        ("contains", {}, "total", {"total": None}, 0),
        ("exact_match", {}, {"count": 1}, {"count": True}, 0),
        ("exact_match", {}, [0], [False], 0),
        ("exact_match", {}, {"count": 1}, {"count": 1.0}, 1),
        ("exact_match", TEXT, "one\ntwo", "one\r\ntwo", 1),
        ("exact_match", TEXT, ["two", "two moons"], "two moons", 1),
        ("exact_match", TEXT, ["two", "two moons"], "nine", 0),
        ("exact_match", {}, ["two", "two moons"], "two", 0),
        ("field_match", {}, {"a": 1, "b": None}, {"a": 1}, 0.5),
        ("field_match", {}, {"a": 1, "b": 0}, {"a": 1, "b": False}, 0.5),
        ("set_f1", {"type": "array"}, [1, 2], [2.0, True], 0.5),
        ("numeric", TEXT, "2,400", "**$2400**.", 1),
        ("numeric", TEXT, "24", "2,4", 0),
        ("numeric", TEXT, "5", "(5)", 0),
        ("numeric", TEXT, "10", "1_0", 0),
        ("numeric", {}, 1, True, 0),
        ("numeric", {"type": "integer"}, 10**20, 10**20 + 1, 0),
        ("numeric", {"type": "number"}, 0.3, 0.1 + 0.2, 1),
    ],
)
def test_metric_scores_edge_cases(tmp_path, metric, schema, label, output, score):
    metric_input = MetricInput({"a": label}, {"a": output}, {"a": schema}, {}, {}, tmp_path, None)
    assert pin_metric({"kind": metric}, ["a"], tmp_path).score(metric_input).value == score


@pytest.mark.parametrize(("output", "metric"), [("a", "set_f1"), ("a:list", "numeric")])
def test_metric_incompatible_with_the_output_type_is_rejected(project, output, metric):
    flags = ("--text-file", project.write("prompt.txt", "Answer."), "--input", "q", "--output", output)
    assert f"{metric} cannot score a" in project.expect_error(
        "prompt", "new", "router", *flags, "--metric", metric, code="invalid_metric"
    )
    assert not (project.root / "programs/router.toml").exists()


@pytest.mark.parametrize(
    ("output_type", "label", "reply", "suggestion"),
    [("str", "billing", "**Billing**.", "choices"), ("list", ["red", "blue"], '["blue", "red"]', "set_f1")],
)
def test_near_miss_produces_a_metric_suggestion(project, output_type, label, reply, suggestion):
    assert score_one_example(project, output_type, 'kind = "exact_match"', label, reply)["mean"] == 0
    assert suggestion in project.run_text("score", "router")[1]


PYTHON = 'kind = "python"\nfunction = "metric.py:score"'


@pytest.mark.parametrize(
    ("source", "score"),
    [
        ("def score(gold, prediction): return gold.a == prediction.a", 1),
        ("def score(gold, prediction, trace=None): return 0.25 if trace is None else 0", 0.25),
        ("import dspy\ndef score(g, p, t, name, step): return dspy.Prediction(score=0.5, feedback=g.q)", 0.5),
    ],
)
def test_python_metric_follows_the_dspy_signature(project, source, score):
    project.write("metric.py", source)
    assert score_one_example(project, "str", PYTHON, "x", "x")["mean"] == score


@pytest.mark.parametrize("value", ["None", "'good'", "float('nan')", "1.5", "-1", "{'reason': 'unclear'}"])
def test_invalid_score_is_an_error_and_is_not_scored(project, value):
    project.write("metric.py", f"def score(gold, prediction): return {value}")
    result = score_one_example(project, "str", PYTHON, "x", "x", status=1)
    assert (result["mean"], result["scored"], result["errors"]) == (None, 0, 1)


def test_metric_exception_is_retried_without_a_second_model_call(project):
    project.write("metric.py", "tries = iter([0, 1])\ndef score(gold, prediction): return 1 / next(tries) - 1")
    assert score_one_example(project, "str", PYTHON, "x", "x")["mean"] == 0
    assert len(project.server.requests) == 1


def test_judge_outage_stops_the_run_even_if_the_metric_catches_it(project):
    project.configure(models={"judge": {"name": "openai/judge", "base_url": project.server.url}})
    source = "import dspy\ndef score(gold, prediction):\n    try: dspy.Predict('a -> b')(a='x')\n    except: return 1"
    project.write("metric.py", source)
    result = score_one_example(
        project,
        "str",
        PYTHON,
        "x",
        lambda request: ErrorReply(404) if request.body["model"] == "judge" else "x",
        status=1,
    )
    assert "openai/judge" in result["error"]
    assert "404" in result["error"]
    assert result["code"] == "model_request_failed"
    assert len(project.server.requests) == 2


def test_metric_edit_has_no_effect_until_a_policy_proposal(project):
    project.write("metric.py", "def score(gold, prediction): return 0")
    score_one_example(project, "str", PYTHON, "x", "x")
    project.write("metric.py", "def score(gold, prediction): return 1")
    output, warnings = project.run_text("score", "router")
    assert "scores 0.0%" in output
    assert "promptward policy propose" in warnings
    proposal = project.run("policy", "propose")["proposal_id"]
    assert "+def score(gold, prediction): return 1" in project.run("review", proposal)["diff"]
    project.release(proposal)
    assert project.run("score", "router")["mean"] == 1


def test_metric_stdout_does_not_corrupt_json_output(project):
    project.write("metric.py", "def score(gold, prediction):\n    print('debugging')\n    return 1")
    assert score_one_example(project, "str", PYTHON, "x", "x")["mean"] == 1
