"""The coordinator: hand each changed notebook to a worker, and record what comes back.

It alone writes the gradebook, a notebook at a time, so a run can be killed and started again.
"""

import errno
import json
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatch
from itertools import islice

from nbgrader.api import Gradebook, InvalidEntry
from tqdm import tqdm

from autograder.classroom.configuration import add_plugins
from autograder.classroom.handins import HandIn, hand_ins
from autograder.classroom.lateness import Deadlines
from autograder.classroom.records import Place, Recorder, Summary, own_topics, rules_of
from autograder.classroom.settings import Classroom
from autograder.classroom.submissions import Roster, Submission, submissions
from autograder.classroom.tasks import Task, Verdict
from autograder.classroom.templates import Template, templates
from autograder.classroom.workers import Workers, grade
from autograder.core.errors import CommandError
from autograder.core.staleness import digest_of, package_digest
from autograder.lessons import Cell

ATTEMPTS = 3
_UNTRIED = ["not-started"]
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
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
        notes = (f"Note: {note}" for note in sorted(set(self.notes)))
        problems = (f"Not graded: {problem}" for problem in sorted(self.problems))
        changed = assembler_notes(self.assemblers)
        return printable("\n".join([*notes, *changed, *problems, f"Notebooks: {counts}."]))


def assembler_notes(seen: Iterable[str | None]) -> list[str]:
    versions = sorted(set(filter(None, seen)))
    return [_NVRTC_CHANGED.format(" and ".join(versions))] if len(versions) > 1 else []


def printable(text: str) -> str:
    """A student's file name must not drive the instructor's terminal."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


@dataclass
class _Job:
    place: Place
    submission: Submission
    summary: Summary  # without results
    template: Template
    hand_in: HandIn
    task: Task
    attempts: int = 0


def grade_class(classroom: Classroom, selection: Selection, workers: Workers) -> Tally:
    with classroom.sole_writer(), classroom.gradebook() as gradebook:
        add_plugins(classroom.root)
        return _Batch(classroom, gradebook, selection).run(workers)


def task_for(classroom: Classroom, template: Template, cells: Sequence[Cell]) -> Task:
    settings, topics, master = classroom.settings, own_topics(classroom, template), ""
    if settings.speed == "measured" or topics:
        masters = classroom.lessons()
        master = next((m.text for m in masters if m.name == template.notebook.lesson), "")
    return Task(
        cells=[asdict(cell) for cell in cells if cell.kind == "code"],
        exercises=template.notebook.exercises,
        secret=classroom.secret,
        speed=settings.speed,
        master=master,
        sandbox=settings.sandbox,
        unseen=classroom.unseen(),
        seconds=settings.seconds,
        grader=package_digest(),
        strict=settings.hazards == "strict",
        topics=topics,
    )


class _Batch:
    def __init__(self, classroom: Classroom, gradebook: Gradebook, selection: Selection) -> None:
        self.classroom, self.gradebook, self.selection = classroom, gradebook, selection
        self.recorder = Recorder(classroom, gradebook)
        self.deadlines = Deadlines(classroom, gradebook)
        self.roster = Roster(classroom, gradebook)
        self.tally = Tally()
        self.templates = {name: templates(classroom, name) for name in selection.assignments}
        chosen = {
            classroom.folder("submitted", name, student)
            for name in selection.assignments
            for student in classroom.students_in("submitted", name, selection.students)
        }
        self.submissions = [
            (name, student, submission)
            for name in selection.assignments
            for student, submission in submissions(classroom, self.roster, name).items()
            if submission.folder in chosen or fnmatch(student, selection.students)
        ]
        total = sum(len(self._selected(name)) for name, *_ in self.submissions)
        self.progress = tqdm(total=total, unit="notebook", mininterval=1, disable=not total)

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
        for assignment, student, submission in self.submissions:
            try:
                stale = self._stale(assignment, student, submission)
            except (ValueError, OSError) as error:
                self._recover_from(error)
                for template in self._selected(assignment):
                    self._count(Place(assignment, student, template.name), [], [str(error)])
                continue
            self.tally.notes += [f"{student}, {assignment}: {note}" for note in submission.notes]
            for job in stale:
                if job.hand_in.damage:
                    self._record(job, _all(job, Verdict(None, job.hand_in.damage)))
                elif job.hand_in.cells is None:
                    self._record(job, _all(job, Verdict(0, "Not handed in.", findings=_UNTRIED)))
                else:
                    yield job

    def _recover_from(self, error: Exception) -> None:
        """One student's fault spoils nothing else, but a full disk would spoil everyone's."""
        if isinstance(error, InvalidEntry):
            raise error
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            raise CommandError(
                f"There is no room to write in {self.classroom.root}: {error.strerror}. What was "
                "recorded is safe. Make room, and run the command again."
            ) from None
        self.gradebook.db.rollback()

    def _stale(self, assignment: str, student: str, submission: Submission) -> list[_Job]:
        """The notebooks of one submission that need grading, with their old scores withdrawn."""
        if submission.problem:
            raise ValueError(submission.problem)
        if student not in self.roster.students:
            if not self.selection.create_students:
                raise ValueError(f"{student} is not in the gradebook.")
            self.gradebook.update_or_create_student(student)
        files, handed = submission.digest, hand_ins(submission, self.templates[assignment])
        with self.gradebook.db.no_autoflush:  # or nbgrader makes SQLAlchemy warn
            self.gradebook.update_or_create_submission(assignment, student)
        stale, force = [], self.selection.force
        for template in self._selected(assignment):
            place = Place(assignment, student, template.name)
            job = self._job(place, submission, template, handed[template.name])
            if not force and (summary := self.recorder.current(place, job.summary.key, files)):
                self._note_assemblers(summary)
                self.tally.unchanged += 1
                self.progress.update()
            else:
                self.recorder.withdraw(place)
                stale.append(job)
        self.recorder.copy_receipts(assignment, student, submission)
        self.deadlines.settle(self.deadlines.entry(assignment, student), submission)
        return stale

    def _job(
        self, place: Place, submission: Submission, template: Template, hand_in: HandIn
    ) -> _Job:
        task = task_for(self.classroom, template, hand_in.cells or [])
        free = {id: name for id, name in task.exercises.items() if id not in hand_in.held}
        rules = rules_of(self.classroom, template)
        deciding = [task.secret, task.master, task.grader, task.sandbox == "none", rules]
        key = digest_of(
            [json.dumps([deciding, template.document, asdict(hand_in)], sort_keys=True)]
        )
        summary = Summary(key, {}, [], [], submission.digest, rules)
        return _Job(place, submission, summary, template, hand_in, replace(task, exercises=free))

    def _record(self, job: _Job, verdicts: dict[str, Verdict]) -> None:
        place = job.place
        verdicts |= {id: Verdict(None, reason) for id, reason in job.hand_in.held.items()}
        try:
            summary = self.recorder.record(place, job.summary, job.template, job.hand_in, verdicts)
            entry = self.deadlines.entry(place.assignment, place.student)
            self.deadlines.settle(entry, job.submission)
        except (ValueError, OSError) as error:
            self._recover_from(error)
            summary = replace(job.summary, problems=[f"Its results cannot be saved: {error}"])
        self._note_assemblers(summary)
        self.tally.graded += not summary.problems
        self._count(place, summary.notes, summary.problems)

    def _note_assemblers(self, summary: Summary) -> None:
        self.tally.assemblers |= {result.get("nvrtc") for result in summary.exercises.values()}

    def _count(self, place: Place, notes: list[str], problems: list[str]) -> None:
        self.tally.notes += [f"{place}: {note}" for note in notes]
        if problems:
            self.tally.problems.append(f"{place}: {' '.join(problems)}")
        self.progress.update()


def _all(job: _Job, verdict: Verdict) -> dict[str, Verdict]:
    return dict.fromkeys(job.task.exercises, verdict)
