"""The commands of self-study: init, lab, progress, reset and site."""

import os
import shlex
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from autograder.core.errors import CommandError
from autograder.lessons import course_folder, masters_folder
from autograder.lessons.personal import PersonalCopy, enclosing_copy, is_class, is_copy
from autograder.study.overview import START_PAGE, progress
from autograder.study.updating import can_hold_copy, make_or_update
from autograder.study.website import CHECKOUT, build_site

DEFAULT_FOLDER = "my-course"


def add_commands(subparsers: Any) -> None:
    lab = subparsers.add_parser(
        "lab",
        help="open the course in JupyterLab",
        description="Make or update a personal copy, and open it. A folder that holds other files "
        "opens as it is. Further options written as --name=value go to JupyterLab.",
    )
    lab.add_argument("folder", nargs="?", type=Path, metavar="DIR")
    lab.add_argument("--port", type=int)
    lab.add_argument("--no-browser", action="store_true", help="only print the address")
    lab.set_defaults(run=_lab, passed_on=[])

    init = subparsers.add_parser("init", help="make a personal copy of the course, or update one")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.set_defaults(run=_init)

    shown = subparsers.add_parser("progress", help="show scores and where to continue")
    shown.add_argument("folder", nargs="?", type=Path, metavar="DIR")
    shown.set_defaults(run=lambda options: print(progress(_existing_copy(options.folder))))

    reset = subparsers.add_parser(
        "reset", help="put an exercise back to its starter, with a backup"
    )
    reset.add_argument("exercise", metavar="ID")
    reset.add_argument("folder", nargs="?", type=Path, metavar="DIR")
    reset.set_defaults(run=lambda o: print(_existing_copy(o.folder).reset(o.exercise)))

    site = subparsers.add_parser("site", help="build the manual and lessons as a static site")
    site.add_argument("folder", nargs="?", type=Path, metavar="DIR", default=CHECKOUT / "site")
    site.add_argument("--no-outputs", action="store_true", help="do not run the lessons")
    site.set_defaults(run=lambda o: print(build_site(o.folder, run_lessons=not o.no_outputs)))


def _init(options: Namespace) -> None:
    folder = options.folder.resolve()
    for note in make_or_update(folder):
        print(note)
    with suppress(OSError):  # only a convenience, and a home folder may be read-only
        _memo().parent.mkdir(parents=True, exist_ok=True)
        _memo().write_bytes(bytes(folder))
    print(f"Your copy is ready. Open it with: tirx-course lab {shlex.quote(str(folder))}")


def _lab(options: Namespace) -> None:
    # jsonschema's optional IRI grammar takes 2 s to import, and no Jupyter schema uses it.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    is_handout = not (course_folder() or masters_folder())  # its notebooks come through nbgrader
    folder = (options.folder or (Path() if is_handout else _class() or _usual_folder())).resolve()
    _spare_the_home_folder(folder)
    from jupyterlab.labapp import LabApp

    settings = {"ServerApp.root_dir": str(folder), "ServerApp.ip": "127.0.0.1"}
    if can_hold_copy(folder) and not is_handout:
        for note in [*make_or_update(folder), f"Your work is kept in {folder}."]:
            print(note, file=sys.stderr)
        settings["LabApp.default_url"] = f"/lab/tree/{START_PAGE}"
    if options.port is not None:
        settings["ServerApp.port"] = str(options.port)
    if os.geteuid() == 0:  # as in most containers
        settings["ServerApp.allow_root"] = "True"
    given = {option.lstrip("-").partition("=")[0].split(".")[-1] for option in options.passed_on}
    flags = [f"--{key}={text}" for key, text in settings.items() if key.split(".")[1] not in given]
    flags += ["--no-browser"] if options.no_browser else []
    # nbgrader's JupyterLab pages look for their settings in the working folder.
    os.chdir(folder)
    LabApp.launch_instance([*flags, *options.passed_on])


def _class() -> Path | None:
    """The class directory that we are in, unless a personal copy inside it is nearer."""
    here = Path.cwd()
    nearest = next((f for f in (here, *here.parents) if is_class(f) or is_copy(f)), None)
    return nearest if nearest and is_class(nearest) else None


def _spare_the_home_folder(folder: Path) -> None:
    """Jupyter's own files go into `folder` where their usual places cannot be written."""
    from jupyter_core import paths

    data, settings = Path(paths.jupyter_data_dir()), Path(paths.jupyter_config_dir(), "lab")
    usual = {
        "JUPYTER_DATA_DIR": data,
        "JUPYTER_RUNTIME_DIR": data / "runtime",
        "JUPYTERLAB_SETTINGS_DIR": settings / "user-settings",
        "JUPYTERLAB_WORKSPACES_DIR": settings / "workspaces",
        "IPYTHONDIR": Path.home() / ".ipython",
        "XDG_CACHE_HOME": Path.home() / ".cache",
    }
    spare = folder / ".jupyter-state"
    for name, default in usual.items():
        if not _can_write(Path(os.environ.get(name) or default)):
            spare.mkdir(mode=0o700, parents=True, exist_ok=True)
            (spare / ".gitignore").write_text("*\n")  # it holds the server's token
            os.environ[name] = str(spare / name.lower())


def _can_write(folder: Path) -> bool:
    nearest = next(f for f in (folder, *folder.absolute().parents) if os.path.exists(f))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _existing_copy(folder: Path | None) -> PersonalCopy:
    folder = folder or _usual_folder()
    if not (copy := enclosing_copy(folder)):
        raise CommandError(f"{folder} is not a personal copy. `tirx-course init DIR` makes one.")
    return copy


def _usual_folder() -> Path:
    """The copy that we are in, else ./my-course, else the one that `init` last made."""
    if copy := enclosing_copy():
        return copy.folder
    default = (CHECKOUT if (CHECKOUT / "pyproject.toml").exists() else Path()) / DEFAULT_FOLDER
    if not default.exists() and os.path.exists(_memo()):
        last = Path(os.fsdecode(_memo().read_bytes()))
        if is_copy(last):
            return last
    return default


def _memo() -> Path:
    return user_state_path("tirx-course") / "last-copy"
