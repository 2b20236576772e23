"""The lessons, with their outputs, and the manual as a static Sphinx site."""

import re
import shutil
import tempfile
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

from autograder.core.errors import CommandError
from autograder.core.files import write_atomically
from autograder.study.overview import module_title, outlines

CHECKOUT = Path(__file__).resolve().parents[3]
_SETTINGS = {
    "project": "The TIRx course",
    "html_title": "The TIRx course",
    "html_theme": "furo",
    "html_show_copyright": False,
    "html_copy_source": False,
    "extensions": ["myst_parser", f"{__name__}.maths"],
    "html_math_renderer": "mathml",
    "myst_update_mathjax": False,
    "html_static_path": [str(Path(__file__).with_name("site.css"))],
    "html_css_files": ["site.css"],
    "myst_enable_extensions": ["dollarmath"],
    "myst_heading_anchors": 3,
    "suppress_warnings": ["myst.header", "misc.highlighting_failure"],
}


def build_site(folder: Path, checkout: Path = CHECKOUT, run_lessons: bool = True) -> Path:
    """Write the site into `folder`, and give its front page."""
    if not (checkout / "docs").is_dir() or not (checkout / "course").is_dir():
        raise CommandError("The site is built from a checkout, with its docs/ and course/ folders.")
    if not all(map(find_spec, ("sphinx", "myst_parser", "furo", "latex2mathml"))):
        raise CommandError(f"The site needs more packages: pip install -e '{checkout}[site]'")
    if any(folder.glob("[!.]*")) and not (folder / ".buildinfo").exists():
        raise CommandError(f"{folder} already holds other files. Choose a new or empty folder.")
    from sphinx.cmd.build import build_main

    with tempfile.TemporaryDirectory() as scratch:
        source, html = Path(scratch, "source"), Path(scratch, "html")
        _write_sources(checkout, source, run_lessons)
        if build_main(["-q", "-d", str(Path(scratch, "cache")), str(source), str(html)]):
            raise CommandError("Sphinx could not build the site. Its messages are above.")
        shutil.copytree(html, folder, dirs_exist_ok=True)
    return folder / "index.html"


def _write_sources(checkout: Path, source: Path, run_lessons: bool) -> None:
    from tqdm import tqdm

    from autograder.lessons import lessons
    from autograder.study.website.pages import page

    shutil.copytree(checkout / "docs", source / "docs")
    settings = "".join(f"{key} = {value!r}\n" for key, value in _SETTINGS.items())
    (source / "conf.py").write_text(settings)
    readme = (checkout / "README.md").read_text(encoding="utf-8")
    # The README's table of pages gives the manual's order.
    listed = reversed(dict.fromkeys(reversed(re.findall(r"\]\((docs/[\w-]+\.md)", readme))))
    present = sorted(path.relative_to(source).as_posix() for path in source.glob("docs/*.md"))
    masters = {each.notebook: each for each in lessons(checkout / "solutions") if run_lessons}
    notebooks = [outline.notebook for outline in outlines(checkout / "course")]
    for notebook in tqdm(notebooks, "Lessons", disable=None):
        path = source / _page_name(notebook)
        write_atomically(path, page(checkout / "course" / notebook, masters.get(notebook)))
    contents = [
        _contents(module_title(module), list(map(_page_name, members)))
        for module, members in groupby(notebooks, lambda notebook: notebook.parent.name)
    ]
    contents.append(_contents("Manual", list(dict.fromkeys([*listed, *present]))))
    (source / "index.md").write_text("\n".join([readme, *contents]), encoding="utf-8")


def _contents(caption: str, pages: list[str]) -> str:
    return "\n".join(["```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```", ""])


def _page_name(notebook: Path) -> str:
    return Path("course", notebook).with_suffix(".md").as_posix()
