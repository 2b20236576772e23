"""Finds the lines of a lesson's solutions in whatever a reader could get out of an output."""

import base64
import gzip
import html
import json
import re

from autograder.lessons import Lesson
from autograder.lessons.masters import solution_regions, starter_of

_SHORTEST = 16  # a shorter line, such as `else:`, gives nothing away
_PACKED = re.compile(r'"(H4sI[\w+/=]+)"')  # a widget's data: JSON, gzipped, in base64


def secret_lines(lesson: Lesson) -> set[str]:
    """Lines that stand in a solution, and nowhere in what the student is given."""
    given = [starter_of(cell.source) for cell in lesson.cells if cell.role != "why"]
    regions = [region for cell in lesson.cells for region in solution_regions(cell.source)]
    lines = {line.strip() for region in regions for line in region.splitlines()}
    public = _squeezed("".join(given))
    return {line for line in lines if len(line) >= _SHORTEST and _squeezed(line) not in public}


def given_away(text: str, secrets: set[str]) -> list[str]:
    packed = (gzip.decompress(base64.b64decode(data)) for data in _PACKED.findall(text))
    forms = [text, *(string for data in packed for string in _strings(json.loads(data)))]
    forms += [html.unescape(re.sub(r"</?\w[^<>]*>", "", form)) for form in forms]
    readable = _squeezed("".join([*forms, html.unescape(text)]))
    return sorted(line for line in secrets if _squeezed(line) in readable)


def _strings(value: object) -> list[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return [string for item in value for string in _strings(item)]
    return [value] if isinstance(value, str) else []


def _squeezed(text: str) -> str:
    return "".join(text.split())
