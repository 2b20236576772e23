"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

import autograder
from autograder.compiler.assembly import assemble, can_assemble
from autograder.compiler.respelling import respell

ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs/tirx.md").read_text(encoding="utf-8")


def test_the_quick_reference_runs_and_its_kernels_assemble(tmp_path):
    from tvm.tirx import PrimFunc

    examples = re.findall(r"(?ms)^```python\n(.*?)^```", REFERENCE)
    assert all("assert" in example for example in examples)
    (tmp_path / "examples.py").write_text("\n".join(examples))
    names = runpy.run_path(str(tmp_path / "examples.py"))
    kernels = [value for value in names.values() if isinstance(value, PrimFunc)]
    assert kernels
    if can_assemble():
        assert all(assemble(kernel, "sm_100a").cubin for kernel in kernels)


def test_the_quick_reference_gives_the_spellings_that_respell_gives():
    rows = re.findall(r"(?m)^\| `(.*)` \| `(.*)` \|$", REFERENCE.partition("from 0.26")[2])
    assert rows and [(old, respell(f"T.ptx.{old}").text) for old, _ in rows] == rows


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme
    ] == []


def test_the_api_page_has_every_export():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in autograder.__all__ if f"`{name}(" not in page] == []


def test_no_page_is_long():
    lengths = {page.name: page.read_bytes().count(b"\n") for page in ROOT.glob("docs/*.md")}
    assert {name: length for name, length in lengths.items() if length > 350} == {}
