"""A loop test on Disfl-QA's spoken questions, before and after optimizing: python -m benchmarks.loop DATA"""

import sys
from pathlib import Path

from benchmarks.optimizers.tasks import load_disfl_qa
from benchmarks.workspace import BenchmarkWorkspace

SEARCH_CALLS = 240
LOOP_TEST = """
cases = "cases.jsonl"
evaluator = "evaluator"
revisor = "revisor"
judge = "judge"
rounds = 1
criteria.clean = "The answer has the same words as the reference."
"""
# The starter prompts have more outputs, which would triple the time. Every case has exactly one disfluency.
PROGRAMS = {
    "evaluator": (
        "Quote the false start or self-correction in this transcribed question.",
        'inputs.artifact = "str"\n'
        'outputs.findings.schema = { type = "array", items.type = "string", minItems = 1, maxItems = 1 }',
    ),
    "revisor": (
        "Revise the artifact, a transcribed question, so that it has none of the problems in the findings.",
        'inputs.artifact = "str"\ninputs.findings = "list"\noutputs.revised = "str"',
    ),
}
# The judge is code, because the embedded models give full marks to answers that are not even questions.
JUDGE_MODULE = r"""
import re

import dspy


class ExactMatchJudge(dspy.Module):
    def __init__(self):
        self.unused = dspy.Predict("answer -> score")  # a release needs a predictor

    def forward(self, answer, reference):
        answer_words, reference_words = (re.findall(r"\w+", text.casefold()) for text in (answer, reference))
        return dspy.Prediction(score=5 if answer_words == reference_words else 1)
"""
JUDGE_PROGRAM = """
module = "judge.py:ExactMatchJudge"
inputs = { answer = "str", reference = "str" }
outputs.score.schema = { type = "integer", minimum = 1, maximum = 5 }
"""


def build_cases(rows, split):
    return [
        {"task": "Transcribe.", "artifact": row["disfluent"], "reference": row["original"], "split": split}
        for row in rows
    ]


def main(data_directory):
    task = load_disfl_qa(data_directory)
    workspace = BenchmarkWorkspace("loop", {"max_tokens": 100})
    for prompt_id, (text, program) in PROGRAMS.items():
        workspace.write(f"programs/{prompt_id}.toml", program)
        workspace.add_prompt(prompt_id, text)
    workspace.write("judge.py", JUDGE_MODULE)
    workspace.write("programs/judge.toml", JUDGE_PROGRAM)
    workspace.release(workspace.run("prompt", "new", "judge")["proposal_id"])
    workspace.write("experiments/transcripts.toml", LOOP_TEST)
    # The first run only supplies training labels, so the other cases are added after it.
    workspace.write_jsonl("cases.jsonl", cases := build_cases(task.train[:20], "train"))
    workspace.show("loop", "run", "transcripts")
    cases += build_cases(task.validation[:20], "validation") + build_cases(task.test[:30], "holdout")
    workspace.write_jsonl("cases.jsonl", cases)
    workspace.release(workspace.run("loop", "require", "transcripts")["proposal_id"])
    workspace.show("dataset", "curate", "revisor")
    workspace.show("optimize", "revisor", "--loop", "transcripts", "--max-calls", SEARCH_CALLS)
    for proposal_id in workspace.list_open_proposals():
        workspace.show("evaluate", proposal_id)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
