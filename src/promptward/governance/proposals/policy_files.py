"""Reads the unapproved policy from the workspace: policy.toml, the reviewers file and program files."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from promptward.common.files import read_text, read_toml
from promptward.common.records import Record
from promptward.datasets.io.example_reader import ExampleReader
from promptward.errors import InvalidFileError, InvalidMetricError
from promptward.experiments.loop.definition import LoopTest
from promptward.governance.environments import validate_environment_name
from promptward.governance.policy import EvaluationConfig, Policy, PolicyRules, Reviewer, RuleBook
from promptward.governance.trust.reviewers import parse_reviewers
from promptward.programs.code.record import PythonCode
from promptward.programs.definition import ProgramFile
from promptward.programs.metrics.registry import list_judges
from promptward.workspace import Workspace


def read_evaluation_config(
    workspace: Workspace, prompt_id: str, file: ProgramFile, known: Sequence[PythonCode] = ()
) -> EvaluationConfig:
    """Read the config from the files. The code of a Python metric is pinned, unless it is in `known`."""
    metric = file.build_metric(workspace.root, known)
    golden_file = workspace.get_golden_file(prompt_id)
    has_golden = golden_file.exists() and read_text(golden_file).strip()
    rows = []
    if has_golden:
        program = file.replace(module=None, data=None).build_program(workspace.root)
        rows = ExampleReader(program, metric.required_labels, metric=metric).read(golden_file)
    loop = LoopTest.read(workspace, file.loop_test).pin_cases(workspace.root) if file.loop_test else None
    if loop and prompt_id not in (loop.evaluator, loop.revisor):
        raise InvalidMetricError(f"{prompt_id} is neither the evaluator nor the revisor of its loop test.")
    if prompt_id in list_judges(metric) or (loop and loop.judge == prompt_id):
        raise InvalidMetricError(f"{prompt_id} cannot be its own judge.")
    golden = tuple(row.example for row in rows)
    return EvaluationConfig(mutable_by=tuple(sorted(set(file.mutable_by))), metric=metric, golden=golden, loop=loop)


def read_reviewers(workspace: Workspace) -> tuple[Reviewer, ...]:
    path = workspace.reviewers_file
    return parse_reviewers(read_text(path), path) if path.exists() else ()


class _RuleTables(Record):
    defaults: dict[str, Any] = Field(default_factory=dict)
    prompts: dict[str, dict[str, Any]] = Field(default_factory=dict)


class _PrivacyTable(Record):
    restricted_readers: tuple[str, ...] = ()


class _PolicyFile(_RuleTables):
    privacy: _PrivacyTable = _PrivacyTable()
    environments: dict[str, _RuleTables] = Field(default_factory=dict)


def read_rules(workspace: Workspace) -> Policy:
    """Read policy.toml, as a policy with no reviewers or evaluation configs.

    Precedence, lowest first: `defaults`, the environment's `defaults`, the prompt's table, the prompt's table in the
    environment.
    """
    path = workspace.policy_file
    file = _PolicyFile.parse(read_toml(path) if path.exists() else {}, path)

    def build_rule_book(tables: _RuleTables, prefix: str) -> RuleBook:
        defaults = file.defaults | tables.defaults
        prompts = {
            name: defaults | file.prompts.get(name, {}) | tables.prompts.get(name, {})
            for name in file.prompts | tables.prompts
        }
        return RuleBook(
            defaults=PolicyRules.parse(defaults, f"[{prefix}defaults] in {path}", error_class=InvalidFileError),
            prompts={
                name: PolicyRules.parse(values, f"[{prefix}prompts.{name}] in {path}", error_class=InvalidFileError)
                for name, values in prompts.items()
            },
        )

    production_rules = build_rule_book(_RuleTables(), "")
    environment_rules = {
        validate_environment_name(name): build_rule_book(tables, f"environments.{name}.")
        for name, tables in file.environments.items()
    }
    readers = file.privacy.restricted_readers or None
    return Policy(**dict(production_rules), environments=environment_rules, restricted_readers=readers)
