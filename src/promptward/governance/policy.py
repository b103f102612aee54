"""The policy: the rules that a change must meet. The approved policy applies, not the current content of its files."""

from typing import Literal, Self

from pydantic import Field, model_validator

from promptward.common.records import Record
from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.experiments.loop.definition import LoopTest
from promptward.programs.metrics.registry import Metric
from promptward.prompts.artifact import Mutability
from promptward.prompts.lint import MAX_CHARACTERS
from promptward.protocol.schema import format_value

CheckName = Literal[
    "prompt_static_lint",
    "golden_fixture_eval",
    "experiment_comparison",
    "loop_effectiveness_test",
    "shadow_run",
    "tie_review",
    "repository_checks",
]
LINT_CHECK: CheckName = "prompt_static_lint"
GOLDEN_CHECK: CheckName = "golden_fixture_eval"
HOLDOUT_CHECK: CheckName = "experiment_comparison"
LOOP_CHECK: CheckName = "loop_effectiveness_test"
SHADOW_CHECK: CheckName = "shadow_run"
ADVICE_CHECK: CheckName = "tie_review"
REPOSITORY_CHECK: CheckName = "repository_checks"


class Reviewer(Record):
    """A person who may approve in signed mode, with one SSH public key."""

    name: str
    key: str


class Slice(Record):
    """The examples whose inputs, labels or tags match `where`. Their mean score may fall by at most `max_drop`."""

    where: dict[str, str] = Field(min_length=1)
    max_drop: float = Field(default=0, ge=0, le=1)

    def matches(self, example: PromptOptimizationExample) -> bool:
        values = {**(example.tags or {}), **example.inputs, **example.expected}
        return all(name in values and format_value(values[name]) == value for name, value in self.where.items())


class PolicyRules(Record):
    """The gate's settings for one prompt in one environment: one table of `governance/policy.toml`."""

    required_tests: tuple[CheckName, ...] = (LINT_CHECK, GOLDEN_CHECK, HOLDOUT_CHECK)
    approvers: int = Field(default=1, ge=1)
    architects: tuple[str, ...] = ()
    margin: float = Field(default=0.05, ge=0, le=0.5)
    allow_unproven: bool = True
    # The next three use None for their defaults, so that policies stored before they existed keep their hashes.
    label_alpha: float | None = Field(default=None, ge=0, le=0.5)  # 0 disables label and tag regressions
    max_cost_ratio: float | None = Field(default=None, ge=0)  # 0 disables cost regressions
    allow_regression: bool | None = None
    golden_min_score: float = Field(default=1, gt=0, le=1)
    slices: dict[str, Slice] = Field(default_factory=dict)
    keep: tuple[str, ...] = ()
    max_characters: int = Field(default=MAX_CHARACTERS, ge=1, le=MAX_CHARACTERS)
    max_cost_usd: float | None = Field(default=None, gt=0)
    max_latency_ms: float | None = Field(default=None, gt=0)
    min_judge_kappa: float | None = Field(default=None, gt=0, le=1)
    min_shadow_calls: int = Field(default=30, ge=1)
    shadow_criterion: str | None = None  # the pairwise judge's criterion; None disables the judge
    shadow_judge: str = "pairwise_judge"
    shadow_needs_approval: bool = False
    rollback_on_negative_delta: bool = False
    improver_tiers: tuple[Literal[1, 2, 3, 4], ...] = (1, 2, 3, 4)

    @property
    def loop_replaces_holdout(self) -> bool:
        return LOOP_CHECK in self.required_tests and HOLDOUT_CHECK not in self.required_tests

    def get_label_alpha(self) -> float:
        return 0.05 if self.label_alpha is None else self.label_alpha

    def get_max_cost_ratio(self) -> float:
        return 3 if self.max_cost_ratio is None else self.max_cost_ratio


class EvaluationConfig(Record):
    """How a prompt's candidates are evaluated. It is pinned with the first version, so a candidate cannot change it."""

    mutable_by: tuple[Mutability, ...]
    metric: Metric
    golden: tuple[PromptOptimizationExample, ...]
    loop: LoopTest | None = None


class RuleBook(Record):
    """The rules of one environment: its defaults, and overrides by prompt id."""

    defaults: PolicyRules = PolicyRules()
    prompts: dict[str, PolicyRules] = Field(default_factory=dict)


class Policy(RuleBook):
    """The approved rules and reviewers of a workspace.

    Attributes:
        defaults: The rules for production, and for any environment that has no table of its own.
        prompts: Rules that replace `defaults`, by prompt id.
        environments: Each environment's own `defaults` and `prompts`, by environment name.
        reviewers: The people who may approve, with their SSH public keys. If empty, the mode is `local`.
        restricted_readers: The people who may review restricted experience records.
        standards: By prompt id, the hash of the evaluation config that replaces the one pinned with its first version.
    """

    environments: dict[str, RuleBook] = Field(default_factory=dict)
    reviewers: tuple[Reviewer, ...] = ()
    restricted_readers: tuple[str, ...] | None = None
    standards: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate_approver_count(self) -> Self:
        reviewer_count = len({reviewer.name for reviewer in self.reviewers})
        rule_books: tuple[RuleBook, ...] = (self, *self.environments.values())
        required_count = max(
            rules.approvers for rule_book in rule_books for rules in (rule_book.defaults, *rule_book.prompts.values())
        )
        if 0 < reviewer_count < required_count:
            raise ValueError(
                f"it requires {required_count} approvers, and the reviewer count would be {reviewer_count}. To add "
                "several reviewers at once, put each name and public key on a line of governance/reviewers, and run "
                "`promptward policy propose`"
            )
        return self

    @property
    def mode(self) -> Literal["local", "signed"]:
        """`signed` if the policy has reviewers, so that every approval needs a signature, and otherwise `local`."""
        return "signed" if self.reviewers else "local"

    def get_rules(self, subject: str, environment: str) -> PolicyRules:
        """Return the rules that apply to a prompt in an environment.

        Args:
            subject: The prompt id.
            environment: The environment name, such as `production`.

        Returns:
            The prompt's rules in that environment, or the environment's defaults.
        """
        rule_book = self.environments.get(environment, self)
        return rule_book.prompts.get(subject, rule_book.defaults)
