"""What students install: the package as a wheel, without masters, notebooks or the secret."""

import re
import tempfile
from collections.abc import Sequence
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
c.ExchangeSubmit.timezone = "UTC"  # the exchange cannot read the stamps of most other zones
c.ExchangeFactory.fetch_assignment = "autograder.classroom.fetching.Fetch"
c.ExchangeFactory.list = "autograder.classroom.fetching.List"
c.Execute.timeout = 600  # for Validate
"""
_README = """\
# {course_id}: getting started

You need Python 3.11 or later on Linux, and no GPU. On your class's JupyterHub, skip to step 3.

1. In this folder, install the course with the versions that it was tested with:

       python3 -m venv ~/tirx
       . ~/tirx/bin/activate
       pip install -c constraints.txt {wheel}
       tirx-course doctor

2. If your class shares a file system, copy `nbgrader_config.py` into `~/.jupyter`.
   Then start `jupyter lab`.
3. Choose Nbgrader > Assignment List, and fetch the week's assignment. Without a shared file
   system, open the notebooks that your instructor sends.
4. Replace each `todo(...)` and run the `check` below it. Write each answer in its own cell, and
   write in place of YOUR ANSWER HERE.
5. Save, then press Submit, or upload the `.ipynb` files. You may submit again: the latest counts.
6. Your feedback appears in the Assignment List, under Submitted assignments.

If an assignment that you have is listed as released again, it was corrected. Close its notebooks
and fetch it again. Your work is kept, and your old notebooks go to `backups/`.

Grading adds two hidden cases from each exercise's domain. It reads only the notebooks, and your
code cannot use files or the network there.
{hazards}"""
_STRICT = "In this class, an answer with a hazard earns nothing, though `check` shows half.\n"
_LAB_SETTINGS = "data/share/jupyter/lab/settings/overrides.d/tirx-course.json"


def write_handout(classroom: Classroom, private_files: Sequence[Path] = ()) -> Path:
    """`private_files` are the specs and reference times of the class's own exercises."""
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
    places = (PACKAGE / "_shipped/constraints.txt", PACKAGE.parent / "constraints.txt")
    constraints = next(place for place in places if place.exists())
    added = {
        "autograder/_shipped/constraints.txt": constraints,
        **{f"autograder/_shipped/exercises/{file.name}": file for file in private_files},
        f"tirx_course-{version}.data/{_LAB_SETTINGS}": PACKAGE / "study/lab_settings.json",
    }
    with tempfile.TemporaryDirectory() as scratch:
        with WheelFile(Path(scratch, path.name), "w") as wheel:
            for file in sorted(PACKAGE.rglob("*")):
                name = file.relative_to(PACKAGE.parent)
                if file.is_file() and not _LEFT_OUT.intersection(name.parts):
                    wheel.writestr(name.as_posix(), file.read_bytes())
            for file_name, file in added.items():
                wheel.writestr(file_name, file.read_bytes())
            for file_name, text in about.items():
                wheel.writestr(f"tirx_course-{version}.dist-info/{file_name}", text)
        write_atomically(path, Path(scratch, path.name).read_bytes())
    config = _CONFIG.format(
        course_id=classroom.coursedir.course_id, exchange=str(classroom.exchange)
    )
    write_atomically(folder / "nbgrader_config.py", config)
    write_atomically(folder / "constraints.txt", constraints.read_bytes())
    hazards = _STRICT if classroom.settings.hazards == "strict" else ""
    about_class = {"course_id": classroom.coursedir.course_id, "hazards": hazards}
    write_atomically(folder / "README.md", _README.format(wheel=path.name, **about_class))
    for old in set(folder.glob("tirx_course-*+handout-*.whl")) - {path}:
        old.unlink()
    return path
