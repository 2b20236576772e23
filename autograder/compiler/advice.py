"""What to write instead, for the slips that TVM reports obscurely."""

from dataclasses import dataclass

KEEP_IN_PYTHON = (
    "Inside a kernel, `n = 4` makes a TIR variable, whose value exists only at run time. To keep "
    "a Python value, write `n = T.meta_var(4)`, or assign it in the builder, above the kernel."
)
STORING_NONE = (
    "It does so when None is stored. A helper without a `return` gives None, and so does every "
    "`@T.inline` function: make a helper that returns a value a plain `def`."
)
LEAVING_EARLY = (
    "A kernel returns nothing, and stores its results in a buffer. To leave early, write "
    "`return 0`, or put the rest under the opposite condition, as in `if i < n:`."
)
ONE_ELEMENT = (
    "A kernel is the code of one thread, and arithmetic takes single elements. Give each thread "
    "an index `i`, and write `C[i] = A[i] + B[i]`."
)


@dataclass(frozen=True)
class Slip:
    """`error` is a pattern for TVM's message, and `advice` may quote its groups, as in \\1.

    A slip found after parsing has no line. `line` is then a pattern for the line at fault, or
    `constant` one for the call that was given a TIR variable in place of a number.
    """

    error: str
    advice: str
    line: str = ""
    constant: str = ""


SLIPS = (
    Slip(
        r"no ptx instruction matches[\s\S]*collector_a",
        "Check each operand's type. The last one of a `tcgen05.mma`, which says whether to "
        "accumulate, is a condition such as `step > 0`, and not the number 0 or 1.",
    ),
    Slip(
        r"variables \((\w+)\.source,",
        r"A TMEM buffer's address must be bound first: write `base: T.let = \1[0]`, then pass "
        "`allocated_addr=base`.",
        line=r"allocated_addr\s*=\s*\w+\[",
    ),
    Slip(
        r"extent of an IterVar \(int64\)",
        "An extent of the grid must be an int32. Declare the size with `T.int32()`, or write "
        '`T.Cast("int32", n)`.',
        line=r"T\.(?:cta|thread)_id",
    ),
    Slip(
        r"'TensorLoad' object has no attribute 'dtype'",
        "`T.cuda.wgmma.noop_barrier(r)` fails in this version of TVM. "
        "`T.ptx.mov.b32(r, r)` does the same job.",
        line=r"noop_barrier",
    ),
    Slip(
        r"Width (\d+) is not valid for tcgen05|tcgen05.*'x(?:256|512)'|'x(?:256|512)'.*tcgen05",
        "One copy moves a power of two of TMEM columns, 128 at most. Loop over narrower slices.",
    ),
    Slip(
        r"shared slice offset=.*must preserve",
        "A ring of one stage loses that axis, so it cannot take a stage that is known only at run "
        "time. If the buffer has one stage, index it with 0; otherwise start the slice on a "
        "multiple of 128 bytes.",
    ),
    Slip(
        r"'tvm.error' has no attribute 'TVMError'",
        "TMA cannot match these two slices. They must have the same number of elements, and "
        f"lengths that are Python numbers. {KEEP_IN_PYTHON}",
    ),
    Slip(r"no variant named 'tma'", 'Write `dispatch="tma_auto"`.'),
    Slip(
        r"constant size stack allocation",
        f"A buffer's shape must be made of Python numbers. {KEEP_IN_PYTHON}",
        constant=r"alloc",
    ),
    Slip(
        r"Cannot unroll non-constant loop|Failed to vectorize loop with extent",
        f"An unrolled or vectorised loop needs a Python number as its extent. {KEEP_IN_PYTHON}",
        constant=r"T\.(unroll|vectorized)$",
    ),
    Slip(
        r"immediate operands must become compile-time constants",
        f"This instruction needs a Python number. {KEEP_IN_PYTHON}",
        constant=r"T\.ptx.*(wait_group|setmaxnreg)",
    ),
    Slip(
        r"indices must be integers.* not (Var|TensorLoad|Add|Sub|Mul|Floor\w+)"
        r"|'(Var|TensorLoad|Add|Sub|Mul|Floor\w+)' object cannot be interpreted as an integer",
        f"Python needs a number here, and got a TIR value. {KEEP_IN_PYTHON} Loop variables and "
        "thread ids are always TIR values: index a buffer with them, not a list.",
    ),
    Slip(
        r"(must be (a string or a )?(a )?real number|bytes-like object or a real number), not "
        r"'?(Var|TensorLoad|Add|Sub|Mul|Div|Cast|Call)",
        "`math`, `int` and `float` work on Python numbers. On a TIR value use `T.exp`, `T.sqrt` "
        'and the like, or `T.Cast("float32", x)`.',
    ),
    Slip(
        r"Cannot use and / or / not operator to Expr",
        "Python tried to decide a condition that is known only at run time. Use `T.min` and "
        "`T.max` for `min` and `max`; in a plain `def`, use `T.Select(condition, a, b)` for `if`.",
    ),
    Slip(
        r"unsupported operand type\(s\) for \*\*",
        "Write `1 << k` for a power of two, and otherwise `x * x` or `T.pow(x, y)`.",
    ),
    Slip(
        r"bare `return`|Expression to be returned must be|may only contain a successful return",
        LEAVING_EARLY,
        line=r"^ {8,}return (?!0\s*$)",
    ),
    Slip(
        r"(unsupported operand type\(s\)|bad operand type) for .*'(Var|TensorRegion|Buffer\w*)'"
        r"|for -: 'NoneType' and 'NoneType'|prim\.convert.* but got `ir\.Var`",
        ONE_ELEMENT,
    ),
    Slip(r"(?s)BufferType.*cannot be called", "Index a buffer with square brackets: `A[i]`."),
    Slip(r"multiple types of integer divisions", "Divide integers with `//`."),
    Slip(
        r"'Var' object does not support item assignment",
        "A helper that stores to a buffer must be marked `@T.inline`.",
    ),
    Slip(
        r"not implemented: (Raise|Try)|unexpected type <class 'ellipsis'>",
        "`raise`, `try` and `...` cannot appear inside a kernel. Use `pass` for an empty block.",
    ),
    Slip(
        r"unexpected type <class '(function|method)'>",
        "This line names a function without calling it. Add `()`.",
    ),
    Slip(
        r"Expect the for loop to be one of",
        "A loop inside a kernel runs over `range(n)`, `T.unroll(n)` or `T.vectorized(n)`, not "
        "over a list.",
    ),
    Slip(
        r"Variable (\w+) already defined",
        r"`\1` is fixed once it is bound. Give the new value another name. If `\1` is a buffer, "
        r"store one element at a time: `\1[i] = ...`.",
    ),
    Slip(
        r"Inconsistent extents for scope binding",
        "The sizes given to `T.thread_id`, `T.warp_id`, `T.warpgroup_id` and the like must all "
        "describe the same number of threads.",
    ),
    Slip(
        r"could not get source code|source code not available",
        "TVM parses a kernel's source text, so define it in a file or a notebook cell. Code run "
        "with `exec` needs an entry in `linecache`.",
    ),
    Slip(
        r"name '(\w+)' is not defined",
        r"If another cell defines or imports `\1`, run that cell first. "
        "Run > Run All Above Selected Cell runs them in order.",
    ),
)
