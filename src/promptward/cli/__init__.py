"""The `promptward` command line: parses arguments, calls the Python API and prints the result."""

import gc
import io
import signal
import sys
from collections.abc import Sequence

import typer

from promptward.cli.app import get_root_command
from promptward.cli.context import EXIT_FAILURE, EXIT_REFUSED, EXIT_USAGE, print_error
from promptward.errors import (
    CommandInterruptedError,
    FileAccessError,
    InternalError,
    InvalidFileError,
    PromptwardError,
    Refused,
    UsageError,
)


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit code."""
    as_json = "--json" in arguments
    try:
        arguments = list(arguments) or ["--help"]
        exit_code = get_root_command(arguments[0])(arguments, prog_name="promptward", standalone_mode=False)
    except PromptwardError as error:
        print_error(error, as_json=as_json)
        return EXIT_REFUSED if isinstance(error, Refused) else EXIT_FAILURE
    except typer.TyperException as error:
        click_context = getattr(error, "ctx", None)
        hint = f"{click_context.command_path if click_context else 'promptward'} --help"
        print_error(UsageError(error.format_message(), next_step=hint), as_json=as_json)
        return EXIT_USAGE
    except typer.Abort:
        print_error(CommandInterruptedError("Aborted."), as_json=as_json)
        return EXIT_FAILURE
    except BrokenPipeError:
        return EXIT_FAILURE
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
        print_error(FileAccessError(f"{cause}."), as_json=as_json)
        return EXIT_FAILURE
    except UnicodeError as error:
        print_error(InvalidFileError(f"An argument or a file is not UTF-8 text: {error}."), as_json=as_json)
        return EXIT_FAILURE
    except Exception as error:
        print_error(InternalError(f"This is a bug in Promptward: {error!r}"), as_json=as_json)
        raise
    return exit_code or 0


def main() -> None:
    gc.set_threshold(100_000)  # With the default threshold, garbage collection takes 14% of a short command.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A non-UTF-8 locale must not fail a successful command.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):  # Raise KeyboardInterrupt, so child processes are stopped.
        if signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, signal.default_int_handler)
    exit_code = run(sys.argv[1:])
    gc.freeze()  # The collections at shutdown would otherwise take a fifth of a short command.
    sys.exit(exit_code)
