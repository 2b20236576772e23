"""Feedback in the shape that a learning platform takes back."""

import io
import logging
import zipfile
from collections.abc import Iterator, Sequence

from nbgrader.converters import GenerateFeedback, NbGraderException

from autograder.classroom.autograded import as_text
from autograder.classroom.export import csv_text
from autograder.classroom.generate import notebook_text
from autograder.classroom.grades import GRADED, Row
from autograder.classroom.handins import hand_ins
from autograder.classroom.records import Place, marking_page
from autograder.classroom.settings import Classroom, course_directory
from autograder.classroom.templates import templates
from autograder.core.errors import CommandError
from autograder.views.theme import join, tag


def generate_feedback(classroom: Classroom, assignment: str) -> None:
    coursedir = course_directory(classroom.root)
    coursedir.assignment_id = assignment
    quiet = logging.Logger("feedback", logging.ERROR)
    try:
        GenerateFeedback(
            coursedir=coursedir, config=coursedir.config, force=True, log=quiet
        ).start()
    except NbGraderException as error:
        raise CommandError(f"The feedback on {assignment} cannot be made: {error}") from None


def platform_files(
    classroom: Classroom, assignment: str, rows: Sequence[Row]
) -> dict[str, str | bytes]:
    """For each platform that hand-ins were imported from. Only graded work is returned."""
    by_platform: dict[str, list[Row]] = {}
    for row in rows:
        if row.assignment == assignment and row.status == GRADED and row.submission:
            by_platform.setdefault(row.submission.receipt.get("platform", ""), []).append(row)
    files: dict[str, str | bytes] = {}
    for platform, entries in (("canvas", _for_canvas), ("moodle", _for_moodle)):
        if platform in by_platform:
            packed = io.BytesIO()
            with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
                for name, content in entries(classroom, by_platform[platform]):
                    archive.writestr(name, content)
            files[f"{platform}/{assignment}-feedback.zip"] = packed.getvalue()
    if "blackboard" in by_platform:
        files[f"blackboard/{assignment}-feedback.csv"] = _for_blackboard(by_platform["blackboard"])
    return files


def _for_canvas(classroom: Classroom, rows: Sequence[Row]) -> Iterator[tuple[str, str]]:
    """Canvas attaches each file to the upload of the same name, so it must be a notebook too."""
    released = templates(classroom, rows[0].assignment)
    for row in rows:
        assert row.submission
        names = row.submission.receipt["names"]
        for notebook, hand_in in hand_ins(row.submission, released).items():
            if hand_in.files and hand_in.files[0] in names:
                page = marking_page(classroom, Place(row.assignment, row.student_id, notebook))
                page.cells.insert(0, as_text("\n".join(_in_words(row))))
                yield names[hand_in.files[0]], notebook_text(page)


def _for_moodle(classroom: Classroom, rows: Sequence[Row]) -> Iterator[tuple[str, bytes]]:
    for row in rows:
        assert row.submission
        folder = f"{row.submission.receipt['prefix']}_assignsubmission_file_"
        for page in classroom.folder("feedback", row.assignment, row.student_id).glob("*.html"):
            yield f"{folder}/feedback-{page.name}", page.read_bytes()


def _for_blackboard(rows: Sequence[Row]) -> str:
    """Its Grade Center takes no files, only a score and text for each student."""
    heading = ["Username", rows[0].assignment, "Grading Notes", "Notes Format"]
    lines: list[Sequence[object]] = [[*heading, "Feedback to Learner", "Feedback Format"]]
    for row in rows:
        assert row.submission
        words = join(tag("p", " ".join(line.split())) for line in _in_words(row))
        login = row.submission.receipt["id"]
        lines.append([login, row.weighted_score, None, "SMART_TEXT", str(words), "HTML"])
    return csv_text(lines)


def _in_words(row: Row) -> Iterator[str]:
    yield f"{row.assignment}: {row.score:g} of {row.max_score:g}"
    if row.late_submission_penalty:
        yield f"That is after a late penalty of {row.late_submission_penalty:g}."
    causes = {
        f"{id.replace('.', '-')}-check": result.get("causes", [])
        for summary in row.summaries.values()
        for id, result in summary.exercises.items()
    }
    for mark in row.marks:
        said = " ".join([*causes.get(mark.cell, [])[:2], mark.comment])
        score = "not marked" if mark.doubt else f"{mark.score:g} of {mark.points:g}"
        yield f"{mark.cell.removesuffix('-check')}: {score}. {said}".strip()
