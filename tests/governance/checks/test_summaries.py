import re

import pytest

from promptward.presentation.text import format_differences


def test_grouped_scores_gain_and_counts_use_one_unit(bare_router, server):
    sizes = [20, *[1] * 9]
    rows = [
        {"ticket": f"{group} {index}", "queue": "new" if group else "old", "group": group, "split": "holdout"}
        for group, size in enumerate(sizes)
        for index in range(size)
    ]
    summary = bare_router.run("dataset", "import", "router", bare_router.write_jsonl("rows.jsonl", rows))
    assert (summary["splits"]["holdout"], summary["groups"]["holdout"]) == (29, 10)
    server.answer = lambda request: "new" if "New" in request.system else "old"
    text, _ = bare_router.run_text("evaluate", bare_router.propose("New."), status=None)
    assert "10.0% -> 90.0%, on 10 of 10 groups" in text
    assert re.search(r"Gain \+80\.0 points", text)


@pytest.mark.parametrize("prefix_length", [0, 5, 200])
def test_excerpts_show_where_long_outputs_differ(prefix_length):
    before, after, expected = (
        {"text": f"{'word ' * prefix_length}{end} {'more ' * 50}"} for end in ("cat", "dog", "fox")
    )
    excerpts = format_differences(before, after, expected)
    assert [word in excerpt for word, excerpt in zip(("cat", "dog", "fox"), excerpts, strict=True)] == [True] * 3
    assert max(map(len, excerpts)) <= 60
