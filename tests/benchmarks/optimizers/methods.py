"""Promptward's search and its peers. Each returns a `Solution`, and makes its model calls through the trial's cache.

Every method sends its prompt and demonstrations with the same adapter and the same decoding grammar.
"""

import contextlib
import itertools
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import dspy
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.optimizers.trial import PROMPT_ID
from promptward import Workbench
from promptward.features.memory.embeddings import SentenceEmbedder
from promptward.programs.models.lm import PinnedLM
from promptward.programs.models.parameters import add_extensions
from promptward.programs.release import Release

CALL_BUDGET = 400
_MAX_REFLECTION_CHARACTERS = 1500
_GEPA_VALIDATION_SIZE = 40  # its docs advise the smallest set that represents the task
_MIPRO_VALIDATION_SIZE = 100  # the most that auto="light" uses


class Solution(NamedTuple):
    solve: Callable[[dict], Release | dict]  # from a row to the release to run on it, or to the output itself
    calls: int = 0
    note: str = ""


def use_plain_prompt(trial):
    return Solution(lambda row: trial.release)


def use_nearest_neighbour(trial):
    def format_inputs(row):
        return " ".join(row[name] for name in trial.task.inputs)

    train = trial.task.train
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True)
    vectors = vectorizer.fit_transform(map(format_inputs, train))
    return Solution(lambda row: train[(vectors @ vectorizer.transform([format_inputs(row)]).T).toarray().argmax()])


def run_promptward(trial, **options):
    def report_progress(activity, fraction, note=""):
        print(f"\r{activity}: {note}", end="", file=sys.stderr, flush=True)

    with Workbench(trial.root, progress=report_progress) as workbench:
        workbench.datasets.import_file(PROMPT_ID, trial.root / "rows.jsonl")
        result = workbench.experiments.optimize(PROMPT_ID, max_calls=CALL_BUDGET, seed=trial.seed, **options)
        release = workbench.proposals.review(result.proposal_id).candidate if result.proposal_id else trial.release
    (trial.root / "search.json").write_text(result.model_dump_json(indent=2))
    note = ", ".join(_list_methods(result.search, result.search.best)) if result.proposal_id else "no proposal"
    return Solution(lambda row: release, result.calls_counted, note)


def _list_methods(search, index):
    """Return the steps from the seed to the candidate at `index`."""
    candidate = search.candidates[index]
    return [] if candidate.parent is None else [*_list_methods(search, candidate.parent), candidate.method]


class _Session:
    """A DSPy program for the trial's task, with counted calls."""

    def __init__(self, trial, models):
        self.trial = trial
        self.call_count = 0
        self.tried_texts = set()
        self._models = models
        self._reflection_indexes = itertools.count()
        self.train, self.validation = (
            [dspy.Example(trial.select_fields(row)).with_inputs(*trial.task.inputs) for row in rows]
            for rows in (trial.task.train, trial.task.validation)
        )

    def create_program(self):
        session = self
        task = self.trial.task

        class Predict(dspy.Predict):
            def forward(self, **inputs):
                session.call_count += 1
                session.tried_texts.add(self.signature.instructions)
                output = session.trial.predict(session._models, session.build_release(self), inputs).output
                values = {name: output.get(name, "(unparsable)") for name in task.outputs}
                return self._forward_postprocess([values], self.signature, inputs)

        class Program(dspy.Module):
            def __init__(self):
                self.main = Predict(dspy.Signature(f"{', '.join(task.inputs)} -> {', '.join(task.outputs)}", task.text))

            def forward(self, **inputs):
                return self.main(**inputs)

        return Program()

    def build_release(self, predictor):
        release = self.trial.release
        program = release.program.replace(demos=[self.trial.select_fields(demo) for demo in predictor.demos])
        return release.replace(texts={"main": predictor.signature.instructions}, program=program)

    def create_reflection_lm(self):
        """Return the reflection model at temperature 1, as DSPy's docs advise."""
        model = self._models["reflection"]

        def complete(request):
            self.call_count += 1
            if model.settings.is_embedded:
                request = _constrain_to_output_fields(request)
            return model.complete(request, next(self._reflection_indexes), is_scored=False).response

        return PinnedLM(model.settings.name, {"temperature": 1.0, "max_tokens": 1024}, model.provider, complete)

    def compute_score(self, example, prediction, trace=None):
        return self.trial.compute_score(example, prediction).value

    def compute_feedback(self, example, prediction, trace=None, pred_name=None, pred_trace=None):
        score = self.trial.compute_score(example, prediction.toDict())
        return dspy.Prediction(score=score.value, feedback=score.feedback)

    def build_solution(self, program):
        release = self.build_release(program.main)
        # The optimizers log a failed reflection and continue, so the count shows that they worked.
        notes = [f"{len(self.tried_texts)} texts tried"] * bool(self.tried_texts)
        notes += ["kept the plain prompt"] * (release == self.trial.release)
        return Solution(lambda row: release, self.call_count, ", ".join(notes))


def _constrain_to_output_fields(request):
    """Force valid JSON, as a hosted model's structured output does. Otherwise most reflections would be unparsable."""
    names = re.findall(r"^\d+\. `(\w+)`", request.system.partition("Your output fields are:")[2], re.MULTILINE)
    field = {"type": "string", "maxLength": _MAX_REFLECTION_CHARACTERS}
    schema = {"type": "object", "properties": dict.fromkeys(names, field), "required": names}
    return replace(request, config=add_extensions(request.config, {"reply_schema": schema}))


@contextlib.contextmanager
def _open_session(trial):
    with trial.open_models() as models, contextlib.redirect_stdout(sys.stderr):
        session = _Session(trial, models)
        with dspy.context(lm=session.create_reflection_lm(), adapter=dspy.JSONAdapter()):
            yield session


def run_labeled_few_shot(trial):
    with _open_session(trial) as session:
        return session.build_solution(dspy.LabeledFewShot().compile(session.create_program(), trainset=session.train))


def run_knn_few_shot(trial):
    """Retrieve as in KNNFewShot's docs, and show the labels. By default it would show the model's own outputs."""
    with _open_session(trial) as session:
        embedder = dspy.Embedder(SentenceEmbedder("Xenova/all-MiniLM-L6-v2", trial.root), caching=False)
        optimizer = dspy.KNNFewShot(k=3, trainset=session.train, vectorizer=embedder)
        predictor = session.create_program().main

    def solve(row):
        predictor.demos = optimizer.KNN(**{name: row[name] for name in trial.task.inputs})
        return session.build_release(predictor)

    return Solution(solve)


def run_mipro(trial):
    with _open_session(trial) as session:
        lm = dspy.settings.lm
        optimizer = dspy.MIPROv2(session.compute_score, lm, lm, auto="light", num_threads=1, seed=trial.seed)
        validation = session.validation[:_MIPRO_VALIDATION_SIZE]
        return session.build_solution(
            optimizer.compile(session.create_program(), trainset=session.train, valset=validation)
        )


def run_gepa(trial, max_metric_calls):
    """Its budget counts only task calls. A longer run replays a shorter one from the cache, and continues it."""
    with _open_session(trial) as session:
        optimizer = dspy.GEPA(
            session.compute_feedback,
            max_metric_calls=max_metric_calls,
            reflection_lm=dspy.settings.lm,
            num_threads=1,
            seed=trial.seed,
        )
        validation = session.validation[:_GEPA_VALIDATION_SIZE]
        return session.build_solution(
            optimizer.compile(session.create_program(), trainset=session.train, valset=validation)
        )


class Method(NamedTuple):
    title: str
    optimize: Callable
    workspace_name: str | None = None  # set if it continues another method's run


METHODS = {
    "plain": Method("Plain prompt", use_plain_prompt),
    "nearest": Method("Nearest neighbour, no model", use_nearest_neighbour),
    "labeled": Method("`LabeledFewShot`", run_labeled_few_shot),
    "knn": Method("`KNNFewShot`", run_knn_few_shot),
    "mipro": Method("`MIPROv2`", run_mipro),
    "gepa-400": Method("`dspy.GEPA`, 400 calls", partial(run_gepa, max_metric_calls=CALL_BUDGET), "gepa"),
    "gepa-1600": Method("`dspy.GEPA`, 1,600 calls", partial(run_gepa, max_metric_calls=4 * CALL_BUDGET), "gepa"),
    "promptward-no-demos": Method("Promptward, `--no-demos`", partial(run_promptward, demos=False)),
    "promptward": Method("Promptward", run_promptward),
}
