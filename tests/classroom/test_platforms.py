"""Zips named as Canvas, Moodle and Blackboard name them, and the feedback that goes back."""

import json
import re
import zipfile

import pytest

from tests.classroom.classes import COUNTS, WEEK, Work
from tests.classroom.teaching import CODE, enrol, exported, grade, mark, outcomes, set_due, teach

NOTEBOOK = f"{COUNTS}.ipynb"
ROSTER = 'Student,ID,SIS Login ID\n"Müller, Zoë",12,z_m\n"Lee, Sam",13,sam1\n"Lee, Sam",14,sam2\n'


@pytest.fixture
def bring(classroom, tmp_path):
    set_due(classroom)
    enrol(classroom, ROSTER)

    def bring(files, status=0):
        with zipfile.ZipFile(tmp_path / "download.zip", "w") as archive:
            for name, text in files.items():
                work = json.dumps(Work(classroom, "").solve().write(text).document)
                archive.writestr(name, work if name.endswith(".ipynb") else text)
        teach(classroom, "import", WEEK, tmp_path / "download.zip", status=status)
        grade(classroom, 1)

    return bring


def returned(classroom, platform):
    teach(classroom, "export", "--feedback")
    with zipfile.ZipFile(classroom.root / f"exports/{platform}/{WEEK}-feedback.zip") as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def test_canvas(classroom, bring):
    first, second = f"müllerzoë_12_900_{NOTEBOOK}", f"müllerzoë_12_950_{COUNTS}-1.ipynb"
    bring({first: "Old.", f"leesam_LATE_14_901_{NOTEBOOK}": "", "leesam_13_text.html": "Sorry"})
    bring({f"submissions/{second}": "New.", "__MACOSX/._x": ""})
    bring({first: "Old."})
    mark(classroom, "z_m", 1, comment="Nearly.")
    assert outcomes(classroom) == {"z_m": CODE + 1, "sam1": "not graded", "sam2": 0}
    assert list(classroom.private.glob(f"replaced/*/{WEEK}/{NOTEBOOK}"))
    page = returned(classroom, "canvas")[second]
    assert "New." in page and "Nearly." in page and json.loads(page)["cells"]
    teach(classroom, "extend", WEEK, "sam2", "--days", 1)
    assert "depends on when it came" in exported(classroom)["sam2"]["note"]


def test_moodle(classroom, bring):
    files = {
        f"Zoë Müller_501_assignsubmission_file/{NOTEBOOK}": "",
        f"Sam Lee_502_assignsubmission_file_{NOTEBOOK}": "",
    }
    bring(files, status=1)
    held = dict.fromkeys(("Sam-Lee-502", "sam1", "sam2"), "not graded")
    assert outcomes(classroom, "--missing-as-zero") == {"z_m": CODE} | held
    (classroom.root / "submitted/Sam-Lee-502").rename(classroom.root / "submitted/sam2")
    bring(files)
    assert outcomes(classroom) == {"z_m": CODE, "sam1": "not submitted", "sam2": CODE}
    # Moodle reads the participant and the plugin from these places.
    parts = [name.split("/")[0].split("_")[1:4] for name in returned(classroom, "moodle")]
    assert sorted(parts) == [[id, "assignsubmission", "file"] for id in ("501", "502")]


def test_blackboard(classroom, bring):
    def attempt(login, time, text):
        stem = f"Week_1_{login}_attempt_2020-01-10-{time}-00"
        receipt = f"Name: N ({login})\nDate Submitted: Friday, January 10, 2020 7:00:00 AM EST\n"
        return {f"{stem}.txt": receipt, f"{stem}_{NOTEBOOK}": text}

    bring(
        attempt("z_m", "05-00", "Old.") | attempt("z_m", "06-59", "") | attempt("SAM1", "07-01", "")
    )
    assert outcomes(classroom) == {"z_m": CODE, "sam1": 0, "sam2": "not submitted"}
    lines = exported(
        classroom, "--feedback", name=f"blackboard/{WEEK}-feedback.csv", key="Username"
    )
    assert float(lines["z_m"][WEEK]) == CODE
    assert re.search("late penalty", lines["sam1"]["Feedback to Learner"])


def test_a_zip_writes_only_inside_its_students_folders(classroom, bring, tmp_path):
    prefix = "Zoë Müller_501_assignsubmission_file_"
    bring({f"{prefix}/../../../out/{NOTEBOOK}": "", f"{prefix}/timestamp.txt": "2001-01-01"})
    assert [path.parent.name for path in tmp_path.rglob("out")] == [WEEK]
    assert exported(classroom)["z_m"]["timestamp"] == ""


@pytest.mark.parametrize(("content", "complaint"), [(b"PK\3\4", "as a zip"), (None, "No file in")])
def test_what_is_not_such_a_zip_is_refused(classroom, tmp_path, capsys, content, complaint):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("notes.txt", "")
    path.write_bytes(content or path.read_bytes())
    teach(classroom, "import", WEEK, path, status=1)
    assert complaint in capsys.readouterr().err
