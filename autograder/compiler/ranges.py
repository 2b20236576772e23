"""What is known of an integer before it is computed: a divisor, and a bound on its size."""

from autograder.compiler.program import INT32_BOUND, Value
from autograder.isa.types import FLOATS

ALIGNED = 1 << 40
_THREADS, _CTAS = 1 << 10, 1 << 22  # the most that the simulator launches
_SPECIAL_BOUNDS = {
    **dict.fromkeys(("laneid", "warpid", "cluster_ctarank", "cluster_ctaid", "clusterCtaIdx"), 32),
    **dict.fromkeys(("threadIdx", "tid", "thread_rank"), _THREADS),
    **dict.fromkeys(("blockIdx", "ctaid", "clusterid"), _CTAS),
}


def special_bound(name: str) -> int:
    return _SPECIAL_BOUNDS.get(name.partition(".")[0], INT32_BOUND)


def alignment(name: str, dtype: str, values: list[Value]) -> int:
    if dtype in FLOATS:
        return 1
    first, last = values[0].alignment, values[-1].alignment
    if name in ("index_add", "add", "sub", "xor", "or", "floormod", "min", "max", "cast", "wrap"):
        return min(first, last)
    if name in ("index_mul", "mul"):
        return min(first * last, ALIGNED)
    if name == "shl":
        return min(first << ((values[1].constant or 0) & 63), ALIGNED)
    return max(first, last) if name == "and" else 1


def bound(name: str, dtype: str, values: list[Value]) -> int:
    if dtype not in ("int32", "int64"):
        return INT32_BOUND
    first, last, constant = values[0].bound, values[-1].bound, values[-1].constant
    if name == "index_add":
        return first + last
    if name == "index_mul" or (name, dtype) == ("mul", "int64"):
        return first * last + 1
    if name in ("xor", "or"):
        return 1 << (max(first, last) - 1).bit_length()
    if name in ("min", "max", "select"):
        return max(value.bound for value in values[-2:])
    if type(constant) is not int or constant <= 0:
        return INT32_BOUND
    if name in ("and", "floormod"):
        return constant + 1
    if name in ("floordiv", "shr"):
        return first // (constant if name == "floordiv" else 1 << min(constant, 63)) + 1
    return min(first << min(constant, 32), INT32_BOUND) if name == "shl" else INT32_BOUND


def sees_overflow(name: str, values: list[Value]) -> bool:
    """Whether an int32 operation's low 32 bits depend on more than those of its operands."""
    constant = values[-1].constant
    if name in ("and", "floormod") and type(constant) is int:
        return constant < 0 or name == "floormod" and constant & constant - 1 != 0
    if name in ("add", "sub", "mul"):
        return values[0].bound * values[1].bound >> 63 != 0  # as it would pass 64 bits
    return name not in ("xor", "shl", "wrap", "bitcast")
