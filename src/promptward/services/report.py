"""Summarizes a workspace's changes by stage: observed, proposed, evaluated, approved and live."""

from promptward.common.records import Record
from promptward.datasets.traces.call_log import CallLog
from promptward.datasets.traces.trace_log import TraceLog
from promptward.experiments.runs.log import RunLog
from promptward.experiments.runs.records import Run
from promptward.governance.proposals.state import ProposalState
from promptward.services.context import WorkspaceContext
from promptward.services.feature import ReportItem
from promptward.services.ingestion import ingest_spool
from promptward.services.releases.status import LiveRelease, get_status


class WorkspaceReport(Record):
    """The result of `Workbench.report`.

    Attributes:
        counts: The amount of evidence, by kind.
        observed: The improver's open issues.
        proposed: Recommendations, and proposals that have not been evaluated.
        evaluated: Proposals that have been evaluated and not approved.
        approved: Approved proposals that do not serve all calls yet.
        live: The environment's active releases and canaries.
        runs: The five latest runs.
        outcomes: The number of the improver's changes, by assessed outcome.
    """

    counts: dict[str, int]
    observed: tuple[ReportItem, ...]
    proposed: tuple[ReportItem, ...]
    evaluated: tuple[ReportItem, ...]
    approved: tuple[ReportItem, ...]
    live: tuple[ReportItem, ...]
    runs: tuple[Run, ...]
    outcomes: dict[str, int]


def build_workspace_report(context: WorkspaceContext) -> WorkspaceReport:
    ingest_spool(context)
    status = get_status(context)
    stages: dict[str, list[ReportItem]] = {name: [] for name in ("observed", "proposed", "evaluated", "approved")}
    outcomes: dict[str, int] = {}
    with context.read_journal() as journal:
        reader = journal.reader
        runs = RunLog(reader).list_latest(None, None, 5)
        counts = {
            "recorded calls": sum(map(CallLog(reader).count, journal.list_prompt_ids())),
            "edit traces": sum(map(TraceLog(reader).count, journal.list_prompt_ids())),
        }
        for build_section in filter(None, (feature.build_report_section for feature in context.features)):
            section = build_section(journal, context.person)
            counts |= section.counts
            outcomes |= section.outcomes
            stages["observed"] += section.observed
            stages["proposed"] += section.proposed
        for proposal in status.waiting:
            stage, text = _classify_proposal(context.load_proposal_state(reader, proposal.proposal_id))
            stages[stage].append(ReportItem(id=proposal.proposal_id, subject=proposal.subject, text=text))
    return WorkspaceReport(
        counts=counts,
        **{name: tuple(items) for name, items in stages.items()},
        live=tuple(
            _describe_live_release(release)
            for release in status.active
            if release.environment == context.environment and not release.withdrawn
        ),
        runs=tuple(runs),
        outcomes=outcomes,
    )


def _classify_proposal(state: ProposalState) -> tuple[str, str]:
    decision = state.decision
    if decision.can_activate:
        return "approved", f"by {', '.join(approval.approver for approval in decision.approvals)}; not yet fully live"
    has_failed = any(check.state == "failed" for check in decision.checks)
    if has_failed or (decision.checks and not decision.needs_evaluation):
        return "evaluated", "; ".join(decision.missing) or "passed, and is awaiting approval"
    return "proposed", "; ".join(decision.missing) or "awaiting approval"


def _describe_live_release(live: LiveRelease) -> ReportItem:
    notes = [f"approved by {', '.join(live.approved_by)}"]
    notes += [f"a canary for {live.percent:g}% of calls"] if live.percent else []
    notes += [f"unproven: {live.unproven}"] if live.unproven else []
    notes += [f"regression accepted: {live.accepted_regression}"] if live.accepted_regression else []
    return ReportItem(id=live.prompt_version, subject=live.prompt_id, text="; ".join(notes))
