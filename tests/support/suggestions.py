"""Checks that the commands that the CLI suggests exist, by parsing them without running them."""

import json
import re
import shlex
from functools import cache

from promptward.cli.app import get_root_command

_MENTION = re.compile(r"`(promptward [^`]+)`")


def find_next_steps(output):
    """Return the `Next:` lines of `output`, or the `next` key if it is JSON."""
    if output.startswith('{"') and output.count("\n") == 1:
        return list(filter(None, [json.loads(output).get("next")]))
    return re.findall(r"^Next: (.+)$", output, re.MULTILINE)


def check_suggestions(output):
    for next_step in find_next_steps(output):
        for command_line in next_step.split(" && "):
            if command_line.startswith("promptward "):
                parse_command_line(command_line)
    for mention in _MENTION.findall(output):
        check_names(mention)


@cache
def parse_command_line(command_line):
    """Raise a usage error unless `command_line` is complete and valid."""
    command, arguments = _resolve_command(shlex.split(command_line)[1:])
    if "--help" not in arguments:
        command.make_context(command_line, arguments)


@cache
def check_names(command_line):
    """Assert that the subcommand and the options exist. Arguments may be missing, as they are in a mention."""
    command, arguments = _resolve_command(command_line.split()[1:])
    options = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
    unknown_options = {argument for argument in arguments if argument.startswith("--")} - options - {"--help"}
    assert not unknown_options, f"{command_line}: no option {unknown_options}"


def _resolve_command(arguments):
    command = get_root_command(arguments[0])
    while hasattr(command, "commands") and arguments and not arguments[0].startswith("-"):
        assert arguments[0] in command.commands, f"There is no command {arguments[0]!r}"
        command = command.commands[arguments[0]]
        arguments = arguments[1:]
    return command, arguments
