"""The JSON endpoints, one module for each noun. Each route pins its `operation_id`, which clients depend on."""

from promptward.server.routes import events, evidence, improver, jobs, learning, prompts, proposals, releases, rendering

ROUTERS = (
    releases.cached_router,
    releases.router,
    rendering.router,
    evidence.router,
    prompts.router,
    proposals.router,
    learning.router,
    improver.router,
    jobs.router,
    events.router,
)
