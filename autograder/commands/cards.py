"""The `doctor` and `confirm` commands."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from autograder.core.cards import NAMES, facts
from autograder.core.errors import CommandError


def add_commands(subparsers: Any) -> None:
    doctor = subparsers.add_parser("doctor", help="say what this machine can do, and what it lacks")
    doctor.set_defaults(run=_doctor)

    confirm = subparsers.add_parser(
        "confirm",
        help="check and time the reference kernels on a card",
        description="Check and time every reference kernel that the local card can run.",
    )
    confirm.add_argument("only", nargs="*", metavar="ID", help="only these topics or exercises")
    confirm.add_argument(
        "--result", type=Path, metavar="FILE", help="default: the card's name.json"
    )
    confirm.add_argument(
        "--pack",
        nargs=2,
        metavar=("CARD", "DIR"),
        help=f"only write the jobs, for a {', '.join(NAMES)} on another machine",
    )
    confirm.set_defaults(run=_confirm)


def _doctor(options: argparse.Namespace) -> int:
    from autograder.commands.doctor import report

    return 0 if report() else 1


def _confirm(options: argparse.Namespace) -> int:
    from autograder.gpu import NoCard, require_card
    from autograder.grading.job_folder import run_folder

    if options.pack:
        name, folder = options.pack
        if name not in NAMES:
            raise CommandError(f"--pack takes one of {', '.join(NAMES)}, not {name!r}")
        if any(Path(folder).glob("*.job")):
            raise CommandError(f"{folder} already holds jobs; name a new folder")
        _pack(Path(folder), facts(name).arch, facts(name).sms, options.only)
        print(f"On the card's machine, run: python -m autograder.gpu {folder} result.json")
        return 0
    try:
        card = require_card()
    except NoCard as error:
        raise CommandError(f"{error} `--pack` writes jobs for a card elsewhere.") from None
    result = options.result or Path(f"{card.name.lower().replace(' ', '-')}.json")
    with tempfile.TemporaryDirectory() as scratch:
        _pack(Path(scratch), card.arch, card.sms, options.only)
        jobs = run_folder(Path(scratch), result)["jobs"]
    right = sum("error" not in entry for entry in jobs.values())
    print(f"{right} of {len(jobs)} kernels gave the right results on {card}. Wrote {result}")
    return int(right < len(jobs))


def _pack(folder: Path, arch: str, sms: int, only: list[str]) -> None:
    from autograder.commands.confirming import pack_references, trials
    from autograder.compiler.assembly import can_assemble
    from autograder.core.findings import KernelError
    from autograder.lessons import masters_folder

    if not masters_folder():
        raise CommandError("the reference kernels are in solutions/, which this copy lacks")
    if not can_assemble():
        raise CommandError("this needs NVRTC; `tirx-course doctor` says more")
    for name in only:
        if not any(trials([name])):
            raise CommandError(f"{name!r} is not a topic, or an exercise with a kernel")
    try:
        packed = pack_references(folder, arch, sms, only)
    except KernelError as error:
        raise CommandError(str(error)) from None
    if not packed:
        raise CommandError(f"none of these kernels assembles for {arch}")
