"""The `bench` command. All but one of the benchmarks are in a checkout's `tools/`."""

import argparse
from typing import Any

from autograder.commands.checkout import maintainers_tool
from autograder.core.errors import CommandError


def add_commands(subparsers: Any) -> None:
    parser = subparsers.add_parser("bench", help="measure the figures in docs/benchmarks.md")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: checks")
    parser.add_argument("--save", action="store_true", help="keep the results in docs/")
    parser.add_argument("--tables", action="store_true", help="only rewrite the pages of figures")
    parser.set_defaults(run=_bench)


def _bench(options: argparse.Namespace) -> None:
    if benchmarks := maintainers_tool("bench"):
        benchmarks.bench(options)
    elif options.save or options.tables or set(options.names) - {"checks"}:
        raise CommandError(
            "Only `bench checks` runs here. The rest needs a checkout of the course."
        )
    else:
        from autograder.commands import check_times

        print(check_times.table(check_times.run()))
