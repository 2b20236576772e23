"""The coordinator: hand each changed notebook to a worker, and record what comes back.

It alone writes the gradebook, a notebook at a time, so a run can be killed and started again.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import asdict, dataclass, field
from datetime import datetime
from fnmatch import fnmatch
from itertools import islice

from nbgrader.api import Gradebook, MissingEntry
from nbgrader.utils import parse_utc
from tqdm import tqdm

from autograder.classroom.handins import HandIn, Template, hand_ins
from autograder.classroom.records import Place, Recorder, Summary
from autograder.classroom.settings import Classroom
from autograder.classroom.tasks import Task, Verdict
from autograder.classroom.workers import Workers, grade
from autograder.core.errors import CommandError
from autograder.core.staleness import package_digest
from autograder.lessons import lessons

ATTEMPTS = 3
_NVRTC_CHANGED = (
    "Note: NVRTC has changed since some of this was graded: {} are in use. It sets register "
    "counts, and so speeds. `class grade --force` grades everyone with the present one."
)


@dataclass(frozen=True)
class Selection:
    assignments: Sequence[str]
    students: str = "*"
    notebooks: str = "*"
    force: bool = False
    create_students: bool = True


@dataclass
class Tally:
    graded: int = 0
    unchanged: int = 0
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # one for each notebook that is not graded
    assemblers: set[str | None] = field(default_factory=set)  # NVRTC's versions, past and present

    def __str__(self) -> str:
        counts = (
            f"{self.graded} graded, {self.unchanged} unchanged, {len(self.problems)} not graded"
        )
        notes = (f"Note: {note}" for note in sorted(self.notes))
        problems = (f"Not graded: {problem}" for problem in sorted(self.problems))
        versions = sorted(filter(None, self.assemblers))
        changed = [_NVRTC_CHANGED.format(" and ".join(versions))] if len(versions) > 1 else []
        return printable("\n".join([*notes, *changed, *problems, f"Notebooks: {counts}."]))


def printable(text: str) -> str:
    """A student's file name must not drive the instructor's terminal."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


@dataclass
class _Job:
    place: Place
    key: str
    template: Template
    hand_in: HandIn
    task: Task
    attempts: int = 0


def grade_class(classroom: Classroom, selection: Selection, workers: Workers) -> Tally:
    with classroom.sole_writer(), classroom.gradebook() as gradebook:
        return _Batch(classroom, gradebook, selection).run(workers)


def submitted_at(classroom: Classroom, assignment: str, student: str) -> datetime | None:
    path = classroom.folder("submitted", assignment, student) / "timestamp.txt"
    text = path.read_text(encoding="utf-8-sig", errors="replace").strip() if path.is_file() else ""
    try:
        return parse_utc(text) if text else None
    except (ValueError, OverflowError):
        raise ValueError(f"{path} does not hold a time.") from None


class _Batch:
    def __init__(self, classroom: Classroom, gradebook: Gradebook, selection: Selection) -> None:
        self.classroom, self.gradebook, self.selection = classroom, gradebook, selection
        self.recorder = Recorder(classroom, gradebook)
        self.secret = classroom.secret
        self.tally = Tally()
        self.templates = {name: self._templates(name) for name in selection.assignments}
        excluded = classroom.coursedir.student_id_exclude.split(",")
        self.submissions = [
            (name, student)
            for name in selection.assignments
            for student in classroom.students_in("submitted", name, selection.students)
            if student not in excluded
        ]
        total = sum(len(self._selected(name)) for name, _ in self.submissions)
        self.progress = tqdm(total=total, unit="notebook", mininterval=1, disable=not total)

    def _templates(self, assignment: str) -> list[Template]:
        paths = sorted(self.classroom.folder("release", assignment).glob("[!.]*.ipynb"))
        if not paths:
            raise CommandError(
                f"{assignment} is not generated: run `nbgrader generate_assignment`."
            )
        return [Template.read(path) for path in paths]

    def _selected(self, assignment: str) -> list[Template]:
        return [t for t in self.templates[assignment] if fnmatch(t.name, self.selection.notebooks)]

    def run(self, workers: Workers) -> Tally:
        self.tally.assemblers.add(workers.nvrtc)
        jobs = self._jobs()
        running: dict[Future[dict[str, Verdict]], _Job] = {}
        with self.progress:
            while True:
                # Only a few hand-ins are held at once, whatever the size of the class.
                for job in islice(jobs, 2 * workers.count - len(running)):
                    running[workers.executor.submit(grade, job.task)] = job
                if not running:
                    return self.tally
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    job = running.pop(future)
                    job.attempts += 1
                    try:
                        verdicts = future.result()
                    except (Exception, CancelledError) as error:
                        verdicts = _all(job, Verdict(None, f"{type(error).__name__}: {error}"))
                    if job.attempts < ATTEMPTS and any(v.share is None for v in verdicts.values()):
                        running[workers.executor.submit(grade, job.task)] = job
                    else:
                        self._record(job, verdicts)

    def _jobs(self) -> Iterator[_Job]:
        for assignment, student in self.submissions:
            try:
                stale = self._stale(assignment, student)
            except (ValueError, OSError) as error:
                self.gradebook.db.rollback()
                for template in self._selected(assignment):
                    self._count(Place(assignment, student, template.name), [], [str(error)])
                continue
            for job in stale:
                if job.hand_in.damage:
                    self._record(job, _all(job, Verdict(None, job.hand_in.damage)))
                elif job.hand_in.cells is None:
                    self._record(job, _all(job, Verdict(0, "Not handed in.")))
                else:
                    yield job

    def _stale(self, assignment: str, student: str) -> list[_Job]:
        """The notebooks of one submission that need grading, with their old scores withdrawn."""
        try:
            self.gradebook.find_student(student)
        except MissingEntry:
            if not self.selection.create_students:
                raise
            self.gradebook.add_student(student)
        timestamp = submitted_at(self.classroom, assignment, student)
        folder = self.classroom.folder("submitted", assignment, student)
        handed = hand_ins(folder, self.templates[assignment])
        with self.gradebook.db.no_autoflush:  # or nbgrader makes SQLAlchemy warn
            self.gradebook.update_or_create_submission(assignment, student)
        stale, current = [], {}
        for template in self._selected(assignment):
            job = self._job(
                Place(assignment, student, template.name), template, handed[template.name]
            )
            if not self.selection.force and (summary := self.recorder.current(job.place, job.key)):
                current[job.place] = summary
            else:
                self.recorder.withdraw(job.place)
                stale.append(job)
        self.gradebook.update_or_create_submission(assignment, student, timestamp=timestamp)
        self.recorder.copy_receipts(assignment, student)
        for place in current:
            self.recorder.penalise_lateness(place)  # a due date or an extension may have changed
        for summary in current.values():
            self._note_assemblers(summary)
        self.tally.unchanged += len(current)
        self.progress.update(len(current))
        return stale

    def _job(self, place: Place, template: Template, hand_in: HandIn) -> _Job:
        settings = self.classroom.settings
        master = ""
        if settings.speed == "measured":
            masters = lessons(self.classroom.masters)
            master = next((m.text for m in masters if m.name == template.notebook.lesson), "")
        task = Task(
            cells=[asdict(cell) for cell in hand_in.cells or [] if cell.kind == "code"],
            exercises=template.notebook.exercises,
            secret=self.secret,
            speed=settings.speed,
            master=master,
            sandbox=settings.sandbox,
            unseen=self.classroom.unseen(),
            seconds=settings.seconds,
            grader=package_digest(),
        )
        unconfined = settings.sandbox == "none"
        deciding = [task.secret, task.speed, master, task.seconds, task.grader, unconfined]
        text = json.dumps([deciding, template.document, asdict(hand_in)], sort_keys=True)
        return _Job(place, hashlib.sha256(text.encode()).hexdigest(), template, hand_in, task)

    def _record(self, job: _Job, verdicts: dict[str, Verdict]) -> None:
        try:
            summary = self.recorder.record(job.place, job.key, job.template, job.hand_in, verdicts)
        except (ValueError, OSError) as error:
            self.gradebook.db.rollback()
            summary = Summary(job.key, {}, [], [f"Its results cannot be saved: {error}"])
        self._note_assemblers(summary)
        self.tally.graded += not summary.problems
        self._count(job.place, summary.notes, summary.problems)

    def _note_assemblers(self, summary: Summary) -> None:
        self.tally.assemblers |= {result.get("nvrtc") for result in summary.exercises.values()}

    def _count(self, place: Place, notes: list[str], problems: list[str]) -> None:
        self.tally.notes += [f"{place}: {note}" for note in notes]
        if problems:
            self.tally.problems.append(f"{place}: {' '.join(problems)}")
        self.progress.update()


def _all(job: _Job, verdict: Verdict) -> dict[str, Verdict]:
    return dict.fromkeys(job.task.exercises, verdict)
