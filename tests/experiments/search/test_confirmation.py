import random
from statistics import fmean

import pytest

from promptward.experiments.search.confirmation import is_promising
from support.topic_task import generate_rows, get_queue, import_rows, list_demo_inputs


def draw_differences(rng, seed_scores, gain):
    return [-(rng.random() < 0.35 - gain) if score else int(rng.random() < 0.35 + gain) for score in seed_scores]


def simulate_search(rng, gain):
    """Select the best of ten candidates on a panel of 30 examples, and confirm it on 25."""
    panel, unseen = (rng.choices((0, 1), k=count) for count in (30, 25))
    best = max((draw_differences(rng, panel, gain) for _ in range(10)), key=sum)
    return is_promising(draw_differences(rng, unseen, gain), best, margin=0)


@pytest.mark.parametrize(("gain", "low", "high"), [(-0.1, 0, 0.05), (0, 0, 0.21), (0.1, 0.52, 1), (0.2, 0.88, 1)])
def test_proposal_rate_depends_on_the_true_gain(gain, low, high):
    rng = random.Random(0)
    assert low <= fmean(simulate_search(rng, gain) for _ in range(1000)) <= high


@pytest.mark.parametrize(("unseen_win_count", "is_proposed"), [(2, True), (1, False)])
def test_gain_on_the_panel_supports_an_unseen_gain_but_not_a_tie(project, unseen_win_count, is_proposed):
    rows = generate_rows(60)
    tickets = [row["ticket"] for row in rows]
    solved_by_seed = {tickets[-1]}
    solved_with_demos = {*tickets[:40:2], *tickets[40 : 40 + unseen_win_count]}

    def respond(request):
        solved = solved_with_demos if list_demo_inputs(request) else solved_by_seed
        return get_queue(request.last) if request.last in solved else "unknown"

    project.release(project.new())
    import_rows(project, rows, (40, 20, 0))
    project.server.answer = respond
    result = project.run("optimize", "router", "--max-calls", 300)
    assert result["search"]["confirmation"]["examples"] == 20
    assert bool(result["proposal_id"]) == is_proposed
