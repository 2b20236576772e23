"""The `tirx-course` command. Each part of the package adds its own subcommands."""

import argparse
import re
import sys
from collections.abc import Sequence
from importlib import import_module

from autograder.core.errors import CommandError
from autograder.lessons import LessonError

# Each has `add_commands(subparsers)`, and imports TVM and torch only when a command runs.
_COMMAND_MODULES = (
    "autograder.commands.study",
    "autograder.commands.checking",
    "autograder.commands.respell",
    "autograder.commands.classroom",
    "autograder.commands.cards",
    "autograder.commands.bench",
)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="tirx-course", description="A course in modern GPU kernels, written in TIRx."
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMAND_MODULES:
        import_module(module).add_commands(subparsers)
    options, unknown = parser.parse_known_args(arguments)
    if "passed_on" in options and all(re.match(r"--[\w.-]+=", option) for option in unknown):
        options.passed_on = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        return options.run(options) or 0
    except (CommandError, LessonError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
