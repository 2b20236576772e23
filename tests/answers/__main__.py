"""For lesson authors: `./run python -m tests.answers MASTER-or-ID-or-TOPIC ...`."""

import argparse
import os
import sys
from pathlib import Path

from autograder.exercises import TOPICS, in_topic
from autograder.lessons import Lesson
from tests.answers import variants
from tests.answers.trials import SOLUTION, STARTER, trial


def exercise_ids(subject):
    if subject.endswith(".py"):
        return list(Lesson(Path(subject)).exercises)
    return [exercise.id for exercise in in_topic(subject)] if subject in TOPICS else [subject]


def cpu_seconds():
    return sum(os.times()[:4])


def main():
    parser = argparse.ArgumentParser(description="Judge solutions, starters and variants.")
    parser.add_argument("subjects", nargs="+", help="masters, exercise ids or topics")
    parser.add_argument("-k", default="", help="only the versions whose name holds this")
    parser.add_argument("-v", action="store_true", help="print every report")
    options = parser.parse_args()
    amiss = 0
    for exercise_id in (i for subject in options.subjects for i in exercise_ids(subject)):
        own = [v for v in variants() if v.exercise_id == exercise_id]
        for version in [SOLUTION, STARTER, *own]:
            name, started = getattr(version, "name", version), cpu_seconds()
            if options.k not in name:
                continue
            try:
                report, complaint = trial(exercise_id, version)
                score = f"{report.score:g}/{report.points:g}"
            except Exception as error:
                report, complaint, score = error, f"raised {type(error).__name__}", ""
            amiss += bool(complaint)
            cost = f"{cpu_seconds() - started:.1f} CPU s"
            print(f"{'FAIL' if complaint else 'ok':4} {exercise_id} {name}: {score} ({cost})")
            if complaint or options.v:
                print(f"{complaint or ''}\n{report}\n".lstrip())
            sys.stdout.flush()
    return int(amiss > 0)


if __name__ == "__main__":
    sys.exit(main())
