"""One digest of the package, which says whether a stored result still holds.

It covers all code and data, so that a new file counts without being listed. Only what cannot
change the result is named, as a pattern of paths within the package.
"""

import hashlib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from autograder.core.files import PACKAGE

# What shows a result, or asks for one
DECIDES_NO_SCORE = (
    "_shipped/*",
    "commands/*",
    "debugger/*",
    "exercises/hints/*",
    "study/*",
    "views/*",
)
# And what reads notebooks, grades classes, uses a card, words a message or stores the times
DECIDES_NO_TIME = (
    *DECIDES_NO_SCORE,
    "classroom/*",
    "compiler/advice.py",
    "compiler/errors.py",
    "compiler/respelling.py",
    "compiler/spellings.py",
    "exercises/*/diagnosis.py",
    "gpu/*",
    "grading/reference_data/*",
    "lessons/*",
    "ops/*",
    "simulator/wording.py",
)


@cache
def package_digest(left_out: tuple[str, ...] = DECIDES_NO_SCORE, package: Path = PACKAGE) -> str:
    names = sorted(path.relative_to(package).as_posix() for path in package.rglob("*"))
    kept = [name for name in names if _is_source(name) and not _matches(name, left_out)]
    return digest_of(f"{name}\n{(package / name).read_text(encoding='utf-8')}" for name in kept)


def digest_of(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:20]


def _is_source(name: str) -> bool:
    # Editors and Jupyter leave hidden copies beside the files.
    return name.endswith((".py", ".json", ".toml")) and not _matches(name, (".*", "*/.*"))


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
