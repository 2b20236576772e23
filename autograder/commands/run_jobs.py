"""`python -m autograder.gpu JOBS RESULT`, for a machine with a card and no compiler."""

import argparse
import sys
from pathlib import Path

from autograder.gpu.bundle import BadFile
from autograder.gpu.card import NoCard
from autograder.grading.job_folder import SECONDS, run_folder


def main() -> int:
    parser = argparse.ArgumentParser("python -m autograder.gpu", description="Run jobs on a card.")
    parser.add_argument("jobs", type=Path, help="a folder of .job files")
    parser.add_argument("result", type=Path, help="the JSON file to write")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the limit for one job")
    options = parser.parse_args()
    try:
        record = run_folder(options.jobs, options.result, options.seconds)
    except (NoCard, BadFile, OSError) as error:
        sys.exit(str(error))
    return int(any("error" in entry for entry in record["jobs"].values()))


if __name__ == "__main__":
    sys.exit(main())
