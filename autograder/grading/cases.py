"""The shapes and seeds that an answer is asked for."""

import hmac
from dataclasses import dataclass
from random import Random

from autograder.core.cards import facts
from autograder.exercises.spec import Exercise, KernelExercise, Shape

HIDDEN_CASES = 2
_DRAWS = 20

Secret = str | bytes | None


@dataclass(frozen=True)
class Case:
    shape: Shape
    seed: int
    hidden: bool = False
    timed: bool = False

    def __str__(self) -> str:
        if self.hidden:
            return "a hidden case"
        values = ", ".join(f"{key.lstrip('_')}={value}" for key, value in self.shape.items())
        return f"the timed shape ({values})" if self.timed else values or "its one case"


def plan(exercise: Exercise, secret: Secret = None) -> list[Case]:
    """The visible cases, the timed one, then the hidden ones, which only a secret adds."""
    cases = [Case(shape, seed) for seed, shape in enumerate(exercise.cases)]
    if isinstance(exercise, KernelExercise):
        cases.append(Case(exercise.timed, len(cases), timed=True))
    for number in range(HIDDEN_CASES if secret else 0):
        random = drawing(exercise, secret, f"hidden case {number}")
        shapes = [exercise.draw(random) for _ in range(_DRAWS)]
        asked = [case.shape for case in cases]
        shape = next((shape for shape in shapes if shape not in asked), shapes[0])
        cases.append(Case(shape, random.getrandbits(31), hidden=True))
    return cases


def drawing(exercise: Exercise, secret: Secret, purpose: str) -> Random:
    """Draws that repeat on a regrade, and that tell nothing of the secret or of other draws."""
    key = secret.encode() if isinstance(secret, str) else secret or b""
    return Random(hmac.digest(key, f"{exercise.id}: {purpose}".encode(), "sha256"))


def machine_size(exercise: KernelExercise, shape: Shape) -> int:
    return int(shape.get("sms", shape.get("_sms", facts(exercise.gpu).sms)))
