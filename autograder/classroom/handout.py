"""What students install: the package as a wheel, without masters, notebooks or the secret."""

import re
import tempfile
from importlib.metadata import distribution
from pathlib import Path

from wheel.wheelfile import WheelFile

from autograder.classroom.settings import Classroom
from autograder.core.files import PACKAGE, write_atomically

_LEFT_OUT = {"_shipped", "__pycache__", ".ipynb_checkpoints"}
_WHEEL = "Wheel-Version: 1.0\nGenerator: tirx-course\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_CONFIG = """\
# Put this in ~/.jupyter, or in /etc/jupyter on a shared hub.
c = get_config()  # noqa: F821
c.CourseDirectory.course_id = {course_id!r}
c.Exchange.root = {exchange!r}
c.Execute.timeout = 600  # for Validate
"""


def write_handout(classroom: Classroom) -> Path:
    installed = distribution("tirx-course")
    version = installed.version.partition("+")[0] + "+handout"
    metadata = installed.read_text("METADATA") or ""
    about = {
        "METADATA": re.sub(r"(?m)^Version: .*", f"Version: {version}", metadata, count=1),
        "entry_points.txt": installed.read_text("entry_points.txt") or "",
        "WHEEL": _WHEEL,
    }
    folder = classroom.root / "handout"
    path = folder / f"tirx_course-{version}-py3-none-any.whl"
    with tempfile.TemporaryDirectory() as scratch:
        with WheelFile(Path(scratch, path.name), "w") as wheel:
            for file in sorted(PACKAGE.rglob("*")):
                name = file.relative_to(PACKAGE.parent)
                if file.is_file() and not _LEFT_OUT.intersection(name.parts):
                    wheel.writestr(name.as_posix(), file.read_bytes())
            for file_name, text in about.items():
                wheel.writestr(f"tirx_course-{version}.dist-info/{file_name}", text)
        write_atomically(path, Path(scratch, path.name).read_bytes())
    config = _CONFIG.format(
        course_id=classroom.coursedir.course_id, exchange=str(classroom.exchange)
    )
    write_atomically(folder / "nbgrader_config.py", config)
    for constraints in (PACKAGE / "_shipped", PACKAGE.parent):
        if (constraints / "constraints.txt").exists():
            write_atomically(
                folder / "constraints.txt", (constraints / "constraints.txt").read_bytes()
            )
    for old in set(folder.glob("tirx_course-*+handout-*.whl")) - {path}:
        old.unlink()
    return path
