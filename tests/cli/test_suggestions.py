"""Suggested commands work. `Project.run_text` also parses every suggestion that any other test prints."""

import ast
import re
import shlex
from pathlib import Path

import pytest

import promptward
from support.suggestions import check_names, parse_command_line


def iterate_source_suggestions():
    for path in Path(promptward.__file__).parent.rglob("*.py"):
        if "promptward " in (source := path.read_text()):
            for node in ast.walk(ast.parse(source)):
                parts = node.values if isinstance(node, ast.JoinedStr) else [node]
                text = "".join(str(part.value) if isinstance(part, ast.Constant) else "X" for part in parts)
                yield from re.findall(r"(?:^|`|Run: |&& )(promptward [a-z][^`&\n]*)", text)


def test_every_command_in_the_source_exists():
    suggestions = set(iterate_source_suggestions())
    assert len(suggestions) > 50
    for suggestion in suggestions:
        check_names(suggestion)


@pytest.mark.parametrize(
    "command_line", ["promptward repo accept p-1 --activate", "promptward dataset sample", "promptward dataset drop x"]
)
def test_invalid_suggestion_is_detected(command_line):
    with pytest.raises(Exception, match=r"(?i)no such option|missing|no command"):
        parse_command_line(command_line)


def follow_suggestions(project, *arguments):
    """Run a command and then each suggested one, and return their names."""
    names = [arguments[0]]
    while (next_step := project.run(*arguments).get("next")) and "FILE" not in next_step:
        arguments = shlex.split(next_step)[1:]
        names.append(arguments[0])
    return names


def test_suggestions_lead_from_edits_to_an_active_release(bare_router, server):
    with (bare_router.root / "tickets.csv").open("w") as file:
        server.world.write_dataset(file, 100, 100, 200)
    flags = ("--map", "accepted=queue", "--random-sample")
    names = follow_suggestions(bare_router, "trace", "import", "router", "tickets.csv", *flags)
    assert names == ["trace", "dataset", "optimize", "evaluate", "approve"]
    assert bare_router.live["prompt_version"] == "1.1.0"


def test_suggestion_after_corrections_alone_works(bare_router):
    path = bare_router.write_jsonl("edits.jsonl", [{"ticket": "Hi", "proposed": "a", "accepted": "b"}])
    assert follow_suggestions(bare_router, "trace", "import", "router", path) == ["trace", "dataset", "trace"]
    refusal = bare_router.run("optimize", "router", "--max-calls", 100, status=1)
    assert refusal["next"] == "promptward trace imports router"
