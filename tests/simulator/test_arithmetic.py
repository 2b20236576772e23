"""Index arithmetic is rewritten as it is emitted. Random expressions must keep their values."""

import operator
from random import Random

import numpy as np
import pytest

from autograder.compiler import arithmetic
from autograder.compiler.emitter import Emitter

OPERATIONS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "xor", "floordiv")}
OPERATIONS |= {"floormod": operator.mod, "and": operator.and_, "shr": operator.rshift}


@pytest.mark.parametrize("seed", range(4))
def test_rewritten_indices_keep_their_value_and_alignment(seed):
    random, emit = Random(seed), Emitter()
    known = {emit.fresh(): np.arange(-16, 16) * step for step in (1, 3)}
    pool = list(known.items())
    for _ in range(600):
        name = random.choice(list(OPERATIONS))
        (a, x), (b, y) = random.choice(pool), random.choice(pool)
        if name in ("mul", "floordiv", "floormod", "shr") or random.random() < 0.5:
            y = random.choice([1, 2, 3, 4, 8, 12, 16])
            b = emit.const(y)
        value, expected = emit.op(name, "int32", a, b), OPERATIONS[name](x, y)
        for op in emit.block:
            inputs = [known.get(argument, argument.constant) for argument in op.args]
            known[op.out] = arithmetic.function(op.name, op.types, len(inputs))(*inputs)
        emit.block.clear()
        assert np.all(known.get(value, value.constant) == expected)
        assert np.all(expected % value.alignment == 0)
        if abs(expected).max() < 1 << 20:
            pool.append((value, expected))
