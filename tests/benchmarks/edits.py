"""From IteraTeR's edits to an evaluated proposal, in four commands: python -m benchmarks.edits DATA"""

import json
import shutil
import sys
from pathlib import Path
from statistics import fmean

from sacrebleu.metrics.chrf import CHRF

from benchmarks.workspace import BenchmarkWorkspace
from promptward.programs.metrics.field_metrics import as_list

COLUMNS = {"text": "before_sent", "proposed": "before_sent", "accepted": "after_sent", "group": "doc_id"}


def main(data_directory):
    workspace = BenchmarkWorkspace("edits", {"max_tokens": 200})
    shutil.copy(data_directory / "iterater/sentence_edits.jsonl", workspace.root)
    fields = ("--input", "text", "--output", "revised", "--metric", "chrf")
    workspace.add_prompt("editor", "Improve this sentence from a scientific abstract.", *fields)
    flags = [flag for field, column in COLUMNS.items() for flag in ("--map", f"{field}={column}")]
    flags += ["--where", "labels=fluency", "--random-sample", "--privacy", "public"]
    workspace.show("trace", "import", "editor", "sentence_edits.jsonl", *flags)
    workspace.show("dataset", "curate", "editor")
    workspace.show("optimize", "editor", "--max-calls", 200)
    for proposal_id in workspace.list_open_proposals():
        workspace.show("evaluate", proposal_id)
    workspace.run("dataset", "export", "editor", "examples.jsonl")
    rows = list(map(json.loads, (workspace.root / "examples.jsonl").read_text(encoding="utf-8").splitlines()))
    copy_score = fmean(CHRF().sentence_score(row["text"], as_list(row["revised"])).score for row in rows)
    print(f"Returning each training and validation input unchanged would score {copy_score:.1f}%.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
