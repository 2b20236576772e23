"""Masters and student notebooks: finding them, reading them and running their answers."""

from autograder.lessons.answers import load_answers
from autograder.lessons.cells import Cell, LessonError
from autograder.lessons.masters import (
    Lesson,
    course_folder,
    lesson_of,
    lessons,
    masters_folder,
    pages,
)

__all__ = [
    "Cell",
    "Lesson",
    "LessonError",
    "course_folder",
    "lesson_of",
    "lessons",
    "load_answers",
    "masters_folder",
    "pages",
]
