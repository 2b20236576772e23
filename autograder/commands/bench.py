"""The `bench` command. The benchmarks are in a checkout's `tools/`."""

import argparse
from importlib import import_module
from typing import Any


def add_commands(subparsers: Any) -> None:
    parser = subparsers.add_parser("bench", help="measure the figures in docs/benchmarks.md")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: checks")
    parser.add_argument("--save", action="store_true", help="keep the results in docs/")
    parser.add_argument("--tables", action="store_true", help="only rewrite docs/benchmarks.md")
    parser.set_defaults(run=_bench)


def _bench(options: argparse.Namespace) -> None:
    import_module("tools.bench").bench(options)
