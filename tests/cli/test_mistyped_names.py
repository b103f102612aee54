"""A mistyped prompt or environment is an error that changes nothing, in every command that takes one."""

from promptward.cli.app import get_root_command
from promptward.store import tables

PLACEHOLDERS = {"ID": "router", "PROPOSAL": "p-2", "FILE": "rows.jsonl", "LESSON": "l-1", "FIELD=VALUE": "queue=a"}
PROMPT_PARAMETERS = ("prompt_id", "prompt")
CREATING_COMMANDS = {"prompt new", "prompt import"}
EXTRA_ARGUMENTS = {
    "propose": ["--text-file", "prompt.txt"],
    "snippet set": ["--text-file", "prompt.txt"],
    "optimize": ["--max-calls", "100"],
    "trace settle-all": ["--keep", "latest"],
    "approve": ["--digest", "0" * 12],
}


def iterate_commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from iterate_commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def build_arguments(name, command, prompt_id):
    arguments = name.split()
    for parameter in command.params:
        is_prompt = parameter.name in PROMPT_PARAMETERS
        if parameter.required or is_prompt:
            metavar = parameter.metavar or parameter.name.upper()
            placeholder = "output.json" if name.endswith("export") else PLACEHOLDERS.get(metavar, "text")
            arguments += parameter.opts[:1] if parameter.param_type_name == "option" else []
            arguments.append(prompt_id if is_prompt else placeholder)
    return arguments + EXTRA_ARGUMENTS.get(name, [])


def find_accepting_commands(project, typo, prompt_id, extra_arguments, parameter_names):
    """Return the commands that do not fail with an error naming `typo`, and assert that none changed the store."""

    def read_rows():
        return {table: project.execute_sql(f"SELECT * FROM {table}") for table in tables.metadata.tables}

    rows_before = read_rows()
    errors = {}
    for name, command in iterate_commands(get_root_command()):
        if name not in CREATING_COMMANDS and any(parameter.name in parameter_names for parameter in command.params):
            arguments = [*build_arguments(name, command, prompt_id), *extra_arguments]
            errors[name] = project.run(*arguments, status=None).get("error", "")
    assert len(errors) > 20
    assert read_rows() == rows_before
    return {name: error for name, error in errors.items() if typo not in error}


def test_every_command_refuses_a_mistyped_name(bare_router):
    bare_router.propose("Second.")
    bare_router.run("teach", "router", "Be brief.", "--verbatim")
    bare_router.write_jsonl("rows.jsonl", [{"ticket": "Hi", "queue": "a"}])
    assert find_accepting_commands(bare_router, "ruoter", "ruoter", [], PROMPT_PARAMETERS) == {}
    assert find_accepting_commands(bare_router, "prodution", "router", ["--env", "prodution"], ["env"]) == {}


def test_environment_exists_from_its_first_evaluation_or_its_policy_table(project):
    proposal_id = project.new()
    for command in ("status", "monitor"):
        message = project.expect_error(command, "--env", "staging", code="environment_not_found")
        assert "'staging'" in message and "production" in message
    project.run("evaluate", proposal_id, "--env", "staging")
    project.run("status", "--env", "staging")
    assert "Did you mean staging?" in project.expect_error(
        "evaluate", proposal_id, "--env", "staging2", code="environment_not_found"
    )
    project.write("governance/policy.toml", "[environments.staging2.defaults]\n")
    project.release(project.run("policy", "propose")["proposal_id"])
    project.run("evaluate", proposal_id, "--env", "staging2")
