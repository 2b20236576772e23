"""A class's private exercises: load them, and prove them with the class's own grader."""

import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path

from autograder.classroom.batch import task_for
from autograder.classroom.generate import notebook_text, source_notebook, student_notebook
from autograder.classroom.settings import Classroom
from autograder.classroom.templates import Template
from autograder.classroom.workers import Workers, grade
from autograder.core.errors import CommandError
from autograder.lessons import Lesson
from autograder.lessons.notebooks import read_notebook


def load_topics(classroom: Classroom) -> dict[str, Lesson]:
    """Make the exercises known to this process. Gives the master of each."""
    if not (topics := classroom.topics()):
        return {}
    from autograder.exercises import TOPICS, private  # imports torch

    masters = {id: lesson for lesson in own_lessons(classroom) for id in lesson.exercises}
    for topic, path in topics.items():
        if topic in TOPICS or not topic.isidentifier():
            raise CommandError(f"Rename {path}: a topic is one word that the course does not use.")
        try:
            declared = private.load(topic, path.read_text(encoding="utf-8-sig"), path)
        except Exception as error:
            lines = [
                f.lineno
                for f in traceback.extract_tb(error.__traceback__)
                if f.filename == str(path)
            ]
            place = f"{path}, line {lines[-1]}" if lines else path
            raise CommandError(f"{place}: {type(error).__name__}: {error}") from None
        for exercise in declared:
            if not exercise.id.startswith(f"{topic}."):
                raise CommandError(f"{path}: the id {exercise.id!r} must start with '{topic}.'.")
            if exercise.id not in masters:
                raise CommandError(f"No master in private/lessons/ holds {exercise.id}.")
    return masters


def own_lessons(classroom: Classroom) -> list[Lesson]:
    return [lesson for lesson in classroom.lessons() if lesson.module == "lessons"]


def write_references(classroom: Classroom, assigned: set[str]) -> list[Path]:
    """The files that a handout needs to check the private exercises of these lessons."""
    files = []
    for exercise_id, lesson in load_topics(classroom).items():
        spec = classroom.topics().get(exercise_id.partition(".")[0])
        if spec and lesson.name in assigned:
            from autograder.exercises import find
            from autograder.exercises.spec import KernelExercise
            from autograder.grading.references import NoReference, write_reference

            files.append(spec)
            if isinstance(exercise := find(exercise_id), KernelExercise):
                try:
                    files.append(write_reference(exercise, lesson))
                except NoReference as error:
                    raise CommandError(str(error)) from None
    return sorted(set(files))


def proofs(classroom: Classroom, workers: Workers) -> Iterator[tuple[bool, str]]:
    """For each exercise, whether its solution passes and its starter fails, and why."""
    for lesson in own_lessons(classroom):
        source, futures = source_notebook(lesson), []
        for document in (source, student_notebook(source)):
            with tempfile.TemporaryDirectory() as scratch:
                (path := Path(scratch, "a.ipynb")).write_text(notebook_text(document), "utf-8")
                notebook = read_notebook(path, alone=True)
            template = Template(lesson.name, document, notebook, frozenset())
            task = task_for(classroom, template, notebook.cells)
            futures.append(workers.executor.submit(grade, task))
        solutions, starters = (future.result() for future in futures)
        for id in lesson.exercises:
            if solutions[id].share != 1:
                yield False, f"{id}: the solution does not pass.\n{solutions[id].text}"
            elif starters[id].share in (None, 1):
                yield False, f"{id}: the starter does not fail.\n{starters[id].text}"
            else:
                earned = f", with {starters[id].share:.0%} of the points" * bool(starters[id].share)
                yield True, f"{id}: the solution passes, and the starter fails{earned}."
