"""Launch control, register budgets, exits, and the compiler's own checks."""

from autograder.isa.record import NO_MEMORY, Completion, Proxy, Space, define

# A special register, or a scalar argument
SPECIAL = define(
    "special",
    family="special",
    section="10",
    completion=Completion.AT_ISSUE,
    movable=True,
    issued=False,
    **NO_MEMORY,
)
EXIT = define(
    "exit",
    family="exit",
    section="9.7.12.7",
    completion=Completion.AT_ISSUE,
    **NO_MEMORY,
)
ASSERT = define(
    "assert",
    family="trap",
    section="9.7.19.4",
    completion=Completion.AT_ISSUE,
    data="condition",
    **NO_MEMORY,
)
SET_REGISTERS = define(
    "setmaxnreg",
    family="setmaxnreg",
    section="9.7.19.5",
    completion=Completion.BLOCKS,
    control="nreg",
    **NO_MEMORY,
)
GRID_DEPENDENCY = define(
    "griddepcontrol",
    family="griddepcontrol",
    section="9.7.13.13",
    completion=Completion.BLOCKS,
    **NO_MEMORY,
)
# What a cooperative grid's barrier has one thread of each CTA do: an atomic, and a spin
GRID_SYNC = define(
    "grid_sync",
    family="grid.sync",
    section="9.7.13.5",
    completion=Completion.BLOCKS,
    **NO_MEMORY,
)

TRY_CANCEL = define(
    "clusterlaunchcontrol_try_cancel",
    family="clc.try_cancel",
    section="9.7.13.17",
    reads=Space.NONE,
    writes=Space.SHARED,
    proxy=Proxy.ASYNC,
    completion=Completion.MBARRIER,
    control="addr mbar",
)
IS_CANCELLED = define(
    "clusterlaunchcontrol_query_cancel_is_canceled",
    family="clc.query",
    section="9.7.13.18",
    completion=Completion.AT_ISSUE,
    data="response",
    **NO_MEMORY,
)
FIRST_CTA = define(
    *(f"clusterlaunchcontrol_query_cancel_get_first_ctaid{form}" for form in ("", "_v4")),
    family="clc.query",
    section="9.7.13.18",
    completion=Completion.AT_ISSUE,
    data="d response",
    **NO_MEMORY,
)

# Calls of vprintf. The time model leaves them out, as a finished kernel does.
PRINT, PRINT_REGISTERS = (
    define(
        name,
        family="printf",
        section="9.7.12.5",
        completion=Completion.AT_ISSUE,
        data="values",
        issued=False,
        **NO_MEMORY,
    )
    for name in ("printf", "print_registers")
)
PRINT_MEMORY = define(
    "print_memory",
    family="printf",
    section="9.7.12.5",
    reads=Space.EITHER,
    writes=Space.NONE,
    proxy=Proxy.GENERIC,
    completion=Completion.AT_ISSUE,
    data="start",
    issued=False,
)

# The compiler adds these for the simulator. Each cites the section whose rule it checks.
CHECK_INDEX = define(
    "check_index",
    family="check",
    section="5.1.5",
    completion=Completion.AT_ISSUE,
    control="offset",
    movable=True,
    issued=False,
    **NO_MEMORY,
)
CHECK_REGISTERS = define(
    "check_registers",
    family="check",
    section="9.7.15.7.1",
    completion=Completion.AT_ISSUE,
    movable=True,
    issued=False,
    **NO_MEMORY,
)
LOADS_CONSUMED = define(
    "loads_consumed",
    family="check",
    section="9.7.16.8.5",
    completion=Completion.AT_ISSUE,
    movable=True,
    issued=False,
    **NO_MEMORY,
)
# The time model's stand-in for a stretch of arithmetic
WORK = define(
    "work",
    family="work",
    section="9.7.1",
    completion=Completion.AT_ISSUE,
    issued=False,
    **NO_MEMORY,
)
