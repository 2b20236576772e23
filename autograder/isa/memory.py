"""Loads, stores and atomics by threads."""

from autograder.isa.record import NO_MEMORY, Completion, Proxy, Space, define

LOAD = define(
    "ld",
    family="ld",
    section="9.7.9.8",
    reads=Space.EITHER,
    writes=Space.NONE,
    proxy=Proxy.GENERIC,
    completion=Completion.SCOREBOARD,
    lanes="addr",
    control="cache_policy",
    movable=True,
)
ORDERED_LOAD = define(
    "ld_ordered",
    family="ld",
    section="9.7.9.8",
    reads=Space.EITHER,
    writes=Space.NONE,
    proxy=Proxy.GENERIC,
    completion=Completion.SCOREBOARD,
    lanes="addr",
    control="cache_policy",
)
STORE = define(
    "st",
    family="st",
    section="9.7.9.11",
    reads=Space.NONE,
    writes=Space.EITHER,
    proxy=Proxy.GENERIC,
    completion=Completion.AT_ISSUE,
    lanes="addr",
    control="cache_policy",
    data="value",
    movable=True,
)
ORDERED_STORE = define(
    "st_ordered",
    family="st",
    section="9.7.9.11",
    reads=Space.NONE,
    writes=Space.EITHER,
    proxy=Proxy.GENERIC,
    completion=Completion.AT_ISSUE,
    lanes="addr",
    control="cache_policy",
    data="value",
)
LOAD_MATRIX = define(
    "ldmatrix",
    "ldmatrix_m16n16_b8",
    "ldmatrix_b8fmt",
    family="ldmatrix",
    section="9.7.14.5.15",
    reads=Space.SHARED,
    writes=Space.NONE,
    proxy=Proxy.GENERIC,
    completion=Completion.SCOREBOARD,
    lanes="p",
    movable=True,
)
STORE_MATRIX = define(
    "stmatrix",
    "stmatrix_m16n8_b8",
    family="stmatrix",
    section="9.7.14.5.16",
    reads=Space.NONE,
    writes=Space.SHARED,
    proxy=Proxy.GENERIC,
    completion=Completion.AT_ISSUE,
    lanes="p",
    data="r",
    movable=True,
)
ZERO_FILL = define(
    "st_bulk",
    family="st.bulk",
    section="9.7.9.13",
    reads=Space.NONE,
    writes=Space.SHARED,
    proxy=Proxy.GENERIC,
    completion=Completion.AT_ISSUE,
    control="addr size initval",
)
DISCARD = define(
    "discard",
    family="discard",
    section="9.7.9.17",
    reads=Space.NONE,
    writes=Space.GLOBAL,
    proxy=Proxy.GENERIC,
    completion=Completion.AT_ISSUE,
    data="addr size",
)

_FORMS = ("", "_half", "_vec_half", "_vec_f32", "_f32_noftz", "_vec_f32_noftz")
ATOMIC = define(
    *(f"atom{form}{sink}" for form in (*_FORMS, "_cas", "_exch") for sink in ("", "_bitbucket")),
    family="atom",
    section="9.7.13.5",
    reads=Space.EITHER,
    writes=Space.EITHER,
    proxy=Proxy.GENERIC,
    completion=Completion.SCOREBOARD,
    lanes="addr",
    control="cache_policy",
    data="d compare value",
)
REDUCTION = define(
    *(f"red{form}" for form in _FORMS),
    family="atom",
    section="9.7.13.6",
    reads=Space.EITHER,
    writes=Space.EITHER,
    proxy=Proxy.GENERIC,
    completion=Completion.AT_ISSUE,
    lanes="addr",
    control="cache_policy",
    data="value",
)
PREFETCH = define(
    "prefetch",
    "prefetchu",
    "applypriority",
    family="prefetch",
    section="9.7.9.15",
    completion=Completion.AT_ISSUE,
    control="addr size",
    **NO_MEMORY,
)
