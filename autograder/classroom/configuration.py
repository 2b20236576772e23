"""nbgrader's configuration of a class, and the place of its exchange."""

import json
import shutil
from pathlib import Path
from typing import Any

from autograder.classroom.settings import Classroom, course_directory, log
from autograder.core.errors import CommandError
from autograder.core.files import write_atomically

_PLUGINS = "autograder.classroom.plugins"
_REQUIRED = {
    ("Autograde", "exporter_class"): f"{_PLUGINS}.Grader",
    ("GenerateAssignment", "exporter_class"): f"{_PLUGINS}.Releaser",
}
_UNLESS_SET: dict[tuple[str, str], Any] = {
    ("ExportApp", "plugin_class"): f"{_PLUGINS}.Export",
    ("ExchangeFactory", "collect"): f"{_PLUGINS}.Collect",
    ("ExchangeFactory", "release_assignment"): f"{_PLUGINS}.ReleaseAssignment",
    ("ExchangeFactory", "release_feedback"): f"{_PLUGINS}.ReleaseFeedback",
    ("GenerateFeedback", "exporter_class"): f"{_PLUGINS}.Feedback",
    ("HTMLExporter", "preprocessors"): [f"{_PLUGINS}.ForMarking"],
}
_INNER_EXCHANGE = 'os.path.join(c.CourseDirectory.root, "exchange")'
_CONFIG = """\
# Your settings for nbgrader. The course's own are in nbgrader_config.json.
import os

c = get_config()  # noqa: F821
c.CourseDirectory.root = os.path.dirname(os.path.abspath(__file__))
c.CourseDirectory.course_id = {course_id!r}
c.Exchange.root = {exchange}
c.Execute.timeout = 600  # for `nbgrader validate`
# c.LateSubmissionPlugin.penalty_method = "zero"
"""


def start_course(root: Path, course_id: str, exchange: Path | None) -> None:
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    place = repr(str(exchange.resolve())) if exchange else _INNER_EXCHANGE
    write_atomically(
        root / "nbgrader_config.py", _CONFIG.format(course_id=course_id, exchange=place)
    )


def add_plugins(root: Path, defaults: dict[tuple[str, str], str] | None = None) -> None:
    """In JSON and by dotted name, because nbgrader ignores a Python configuration that fails."""
    stored, present = _read(root), course_directory(root).config
    for (section, key), value in (_REQUIRED | _UNLESS_SET | (defaults or {})).items():
        if (section, key) in _REQUIRED or key not in present[section]:
            stored.setdefault(section, {})[key] = value
    if stored != _read(root):
        _write(root, stored)


def move_exchange(classroom: Classroom, new: Path) -> None:
    """Take this course's releases, hand-ins and feedback along."""
    old, root, course_id = classroom.exchange, classroom.root, classroom.coursedir.course_id
    if not old or old.resolve() == new:
        return
    script, stored = root / "nbgrader_config.py", _read(root)
    text = script.read_text(encoding="utf-8") if script.exists() else ""
    lines = (f"\nc.Exchange.root = {place}\n" for place in (_INNER_EXCHANGE, repr(str(old))))
    ours = next((line for line in lines if line in text and text.startswith(_CONFIG[:30])), None)
    if not ours and "root" not in stored.get("Exchange", {}):
        raise CommandError(f"Your own configuration sets the exchange to {old}. Change it there.")
    if (old / course_id).exists() and (new / course_id).exists():
        raise CommandError(f"{new} already has a course called {course_id}.")
    _make_exchange(new)
    if (old / course_id).exists():
        shutil.move(old / course_id, new / course_id)
    if ours:
        write_atomically(script, text.replace(ours, f"\nc.Exchange.root = {str(new)!r}\n"))
    if "root" in stored.get("Exchange", {}):
        _write(root, stored | {"Exchange": stored["Exchange"] | {"root": str(new)}})
    log.warning("The exchange is now %s. Give students the new handout/nbgrader_config.py.", new)


def prepare_exchange(exchange: Path) -> None:
    _make_exchange(exchange)
    if closed := [folder for folder in exchange.resolve().parents if not folder.stat().st_mode & 1]:
        log.warning(
            "Other users cannot reach the exchange, %s, because they may not enter %s. If students "
            "share this file system, run `class init` again with `--exchange` and a folder that "
            "is open to them, such as /srv/nbgrader/exchange.",
            exchange,
            closed[-1],
        )


def _make_exchange(exchange: Path) -> None:
    if not exchange.exists():
        exchange.mkdir(parents=True)
        exchange.chmod(0o1777)


def _read(root: Path) -> dict[str, Any]:
    path = root / "nbgrader_config.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def _write(root: Path, stored: dict[str, Any]) -> None:
    write_atomically(root / "nbgrader_config.json", json.dumps(stored, indent=2) + "\n")
