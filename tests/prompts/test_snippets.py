"""Snippets that chat templates share."""

from promptward import runtime

TEMPLATE = '{% system %}\n{% include "voice" %}\n{% user %}\n{{ ticket }}'


def set_snippet(project, name, text, **options):
    path = project.write("snippet.txt", text)
    return project.run("snippet", "set", name, "--text-file", path, "--reason", "a test", **options)


def get_system_message(project, prompt_id):
    return runtime.connect(project.root).get(prompt_id).messages(ticket="a")[0]["content"]


def test_change_opens_a_proposal_for_each_prompt_and_is_served_only_once_approved(project):
    set_snippet(project, "tone", "Be brief.")
    set_snippet(project, "voice", 'Route it. {% include "tone" %}')
    for name in ("first", "second"):
        project.release(project.new(TEMPLATE, name=name))
    project.release(project.new(name="plain"))
    first, second = set_snippet(project, "tone", "Be kind.")["proposed"]
    assert (first["prompt_id"], second["prompt_id"]) == ("first", "second")
    assert "-Be brief.\n+Be kind." in project.run("review", first["proposal_id"])["diff"]
    assert set_snippet(project, "tone", "Be kind.", status=1)["code"] == "no_change"

    project.run("evaluate", first["proposal_id"], status=3)
    project.run(
        *project.build_approve_arguments(first["proposal_id"], "--accept-unproven", "no examples", "--activate")
    )
    assert get_system_message(project, "first") == "Route it. Be kind."
    assert get_system_message(project, "second") == "Route it. Be brief."
    assert project.run("snippet", "list")["snippets"][0]["used_by"] == {"first": 2, "second": 1}
    assert "tone, version 2" in project.run_text("log")[0]

    project.run("reject", second["proposal_id"], "--reason", "not yet")
    assert [proposal["prompt_id"] for proposal in set_snippet(project, "tone", "Be kind.")["proposed"]] == ["second"]


def test_invalid_change_stores_nothing(project):
    set_snippet(project, "tone", "Be brief.")
    set_snippet(project, "voice", '{% include "tone" %}')
    project.release(project.new(TEMPLATE))
    assert "tone -> voice -> tone" in set_snippet(project, "tone", '{% include "voice" %}', status=1)["error"]
    assert "variable customer" in set_snippet(project, "tone", "Greet {{ customer }}.", status=3)["error"]
    assert project.run_text("snippet", "show", "tone")[0] == "Be brief.\n"
