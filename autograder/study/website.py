"""The manual and the student notebooks as a static Sphinx site."""

import re
import shutil
import tempfile
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

from autograder.core.errors import CommandError
from autograder.lessons.notebooks import read_notebook
from autograder.study.overview import module_title, outlines

CHECKOUT = Path(__file__).resolve().parents[2]
_SETTINGS = {
    "project": "The TIRx course",
    "html_title": "The TIRx course",
    "html_theme": "furo",
    "html_show_copyright": False,
    "html_copy_source": False,
    "extensions": ["myst_parser"],
    "myst_enable_extensions": ["dollarmath"],
    "myst_heading_anchors": 3,
    "suppress_warnings": ["myst.header", "misc.highlighting_failure"],
}


def build_site(folder: Path, checkout: Path = CHECKOUT) -> Path:
    """Write the site into `folder`, and give its front page. Lessons come from course/ alone."""
    if not (checkout / "docs").is_dir() or not (checkout / "course").is_dir():
        raise CommandError("The site is built from a checkout, with its docs/ and course/ folders.")
    if not all(map(find_spec, ("sphinx", "myst_parser", "furo"))):
        raise CommandError(f"The site needs more packages: pip install -e '{checkout}[site]'")
    if any(folder.glob("[!.]*")) and not (folder / ".buildinfo").exists():
        raise CommandError(f"{folder} already holds other files. Choose a new or empty folder.")
    from sphinx.cmd.build import build_main

    with tempfile.TemporaryDirectory() as scratch:
        source, html = Path(scratch, "source"), Path(scratch, "html")
        _write_sources(checkout, source)
        if build_main(["-q", "-d", str(Path(scratch, "cache")), str(source), str(html)]):
            raise CommandError("Sphinx could not build the site. Its messages are above.")
        shutil.copytree(html, folder, dirs_exist_ok=True)
    return folder / "index.html"


def _write_sources(checkout: Path, source: Path) -> None:
    shutil.copytree(checkout / "docs", source / "docs")
    settings = "".join(f"{key} = {value!r}\n" for key, value in _SETTINGS.items())
    (source / "conf.py").write_text(settings)
    readme = (checkout / "README.md").read_text(encoding="utf-8")
    # The README's table of pages gives the manual's order.
    listed = reversed(dict.fromkeys(reversed(re.findall(r"\]\((docs/[\w-]+\.md)", readme))))
    present = sorted(path.relative_to(source).as_posix() for path in source.glob("docs/*.md"))
    contents = [_contents("Manual", list(dict.fromkeys([*listed, *present])))]
    lessons = [outline.notebook for outline in outlines(checkout / "course")]
    for module, notebooks in groupby(lessons, lambda notebook: notebook.parent.name):
        pages = []
        for notebook in notebooks:
            pages.append(Path("course", notebook).with_suffix(".md").as_posix())
            (source / pages[-1]).parent.mkdir(parents=True, exist_ok=True)
            (source / pages[-1]).write_text(_page(checkout / "course" / notebook), encoding="utf-8")
        contents.append(_contents(module_title(module), pages))
    (source / "index.md").write_text("\n".join([readme, *contents]), encoding="utf-8")


def _contents(caption: str, pages: list[str]) -> str:
    return "\n".join(["```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```", ""])


def _page(notebook: Path) -> str:
    blocks = [
        f"````python\n{cell.source}\n````"
        if cell.kind == "code"
        else re.sub(r"(\]\([^):]+)\.ipynb", r"\1.md", cell.source)
        for cell in read_notebook(notebook).cells
        if cell.role != "question"
    ]
    return "\n\n".join(blocks) + "\n"
