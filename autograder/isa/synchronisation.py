"""Barriers, mbarriers, fences, and exchanges between a warp's lanes."""

from autograder.isa.record import NO_MEMORY, Completion, Proxy, Space, define

WARP_SYNC = define(
    "bar_warp_sync",
    family="warp.sync",
    section="9.7.13.2",
    completion=Completion.BLOCKS,
    control="membermask",
    **NO_MEMORY,
)
BARRIER_ARRIVE = define(
    "bar_arrive",
    "barrier_arrive",
    family="bar.arrive",
    section="9.7.13.1",
    completion=Completion.AT_ISSUE,
    control="a b",
    **NO_MEMORY,
)
BARRIER_SYNC = define(
    *(
        f"{spelling}_{action}{count}"
        for spelling in ("bar", "barrier")
        for action in ("sync", "red_pred", "red_popc")
        for count in ("", "_count")
    ),
    family="bar.sync",
    section="9.7.13.1",
    completion=Completion.BLOCKS,
    control="a b",
    data="c",
    **NO_MEMORY,
)
CLUSTER_ARRIVE = define(
    "barrier_cluster_arrive",
    family="cluster.arrive",
    section="9.7.13.3",
    completion=Completion.AT_ISSUE,
    **NO_MEMORY,
)
CLUSTER_WAIT = define(
    "barrier_cluster_wait",
    family="cluster.wait",
    section="9.7.13.3",
    completion=Completion.BLOCKS,
    **NO_MEMORY,
)

MBARRIER_INIT = define(
    "mbarrier_init",
    family="mbarrier.init",
    section="9.7.13.15.9",
    reads=Space.NONE,
    writes=Space.SHARED,
    proxy=Proxy.GENERIC,
    completion=Completion.AT_ISSUE,
    control="addr count",
)
MBARRIER_INVALIDATE = define(
    "mbarrier_inval",
    family="mbarrier.inval",
    section="9.7.13.15.10",
    reads=Space.NONE,
    writes=Space.SHARED,
    proxy=Proxy.GENERIC,
    completion=Completion.AT_ISSUE,
    control="addr",
)
MBARRIER_EXPECT = define(
    "mbarrier_expect_tx",
    family="mbarrier.arrive",
    section="9.7.13.15.11",
    reads=Space.SHARED,
    writes=Space.SHARED,
    proxy=Proxy.GENERIC,
    completion=Completion.AT_ISSUE,
    control="addr tx_count",
)
MBARRIER_COMPLETE = define(
    "mbarrier_complete_tx",
    family="mbarrier.complete_tx",
    section="9.7.13.15.12",
    reads=Space.SHARED,
    writes=Space.SHARED,
    proxy=Proxy.GENERIC,
    completion=Completion.AT_ISSUE,
    control="addr tx_count",
)
MBARRIER_ARRIVE = define(
    *(
        f"mbarrier_arrive{form}"
        for form in ("", "_nocount", "_expect_tx", "_state", "_count_state")
    ),
    family="mbarrier.arrive",
    section="9.7.13.15.13",
    reads=Space.SHARED,
    writes=Space.SHARED,
    proxy=Proxy.GENERIC,
    completion=Completion.AT_ISSUE,
    control="state addr count tx_count",
) + define(
    "mbarrier_arrive_expect_tx_state",
    family="mbarrier.arrive",
    section="9.7.13.15.13",
    reads=Space.SHARED,
    writes=Space.SHARED,
    proxy=Proxy.GENERIC,
    completion=Completion.AT_ISSUE,
    control="addr tx_count",
    renamed={"count": "tx_count"},
)
MBARRIER_AFTER_COPIES = define(
    "cp_async_mbarrier_arrive",
    family="mbarrier.arrive",
    section="9.7.13.15.15",
    reads=Space.SHARED,
    writes=Space.SHARED,
    proxy=Proxy.GENERIC,
    completion=Completion.MBARRIER,
    control="addr",
)
MBARRIER_TEST = define(
    *(f"mbarrier_test_wait{form}" for form in ("", "_parity")),
    *(f"mbarrier_try_wait{form}" for form in ("", "_hint", "_parity", "_parity_no_hint")),
    family="mbarrier.wait",
    section="9.7.13.15.16",
    reads=Space.SHARED,
    writes=Space.NONE,
    proxy=Proxy.GENERIC,
    completion=Completion.AT_ISSUE,
    control="addr phase state time_hint",
)
# TVM's loop around a try_wait
MBARRIER_WAIT = define(
    "mbarrier_wait",
    family="mbarrier.wait",
    section="9.7.13.15.16",
    reads=Space.SHARED,
    writes=Space.NONE,
    proxy=Proxy.GENERIC,
    completion=Completion.BLOCKS,
    control="addr phase",
)
MBARRIERS = (
    *MBARRIER_INIT,
    *MBARRIER_INVALIDATE,
    *MBARRIER_EXPECT,
    *MBARRIER_COMPLETE,
    *MBARRIER_ARRIVE,
    *MBARRIER_TEST,
    *MBARRIER_WAIT,
)

FENCE = define(
    "fence",
    family="fence",
    section="9.7.13.4",
    completion=Completion.BLOCKS,
    **NO_MEMORY,
)
PROXY_FENCE = define(
    "fence_proxy",
    family="fence.proxy",
    section="9.7.13.4",
    completion=Completion.BLOCKS,
    **NO_MEMORY,
)
INIT_FENCE = define(
    "fence_mbarrier_init",
    family="fence.mbarrier_init",
    section="9.7.13.4",
    completion=Completion.AT_ISSUE,
    **NO_MEMORY,
)
_MAP_FIELDS = "address rank stride dim elemtype interleave_layout swizzle_mode fill_mode"
MAP_REPLACE = define(
    *(f"tensormap_replace_{field}" for field in _MAP_FIELDS.split()),
    family="tensormap.replace",
    section="9.7.9.28",
    reads=Space.EITHER,
    writes=Space.EITHER,
    proxy=Proxy.GENERIC,
    completion=Completion.AT_ISSUE,
    data="addr ord new_val",
)
MAP_PUBLISH = define(
    "tensormap_cp_fenceproxy",
    family="fence.tensormap",
    section="9.7.13.16",
    reads=Space.SHARED,
    writes=Space.GLOBAL,
    proxy=Proxy.GENERIC,
    completion=Completion.AT_ISSUE,
    data="dst_mem src_mem size",
)
MAP_RELEASE = define(
    "fence_proxy_tensormap_release",
    family="fence.tensormap",
    section="9.7.13.4",
    completion=Completion.AT_ISSUE,
    **NO_MEMORY,
)
MAP_ACQUIRE = define(
    "fence_proxy_tensormap_acquire",
    family="fence.tensormap",
    section="9.7.13.4",
    completion=Completion.AT_ISSUE,
    control="addr size",
    **NO_MEMORY,
)

SHUFFLE = define(
    "shfl_sync",
    "shfl_sync_p",
    family="shfl",
    section="9.7.9.6",
    completion=Completion.SCOREBOARD,
    control="b c membermask",
    data="a",
    movable=True,
    **NO_MEMORY,
)
VOTE = define(
    "vote_sync",
    "vote_sync_ballot",
    family="vote",
    section="9.7.13.9",
    completion=Completion.AT_ISSUE,
    control="membermask",
    data="a",
    movable=True,
    **NO_MEMORY,
)
WARP_REDUCE = define(
    "redux_sync",
    "redux_sync_bitwise",
    "redux_sync_f32",
    family="redux",
    section="9.7.13.12",
    completion=Completion.SCOREBOARD,
    control="membermask",
    data="a",
    movable=True,
    **NO_MEMORY,
)
MATCH = define(
    "match_any_sync",
    "match_all_sync",
    "match_all_sync_p",
    family="match",
    section="9.7.13.10",
    completion=Completion.AT_ISSUE,
    control="membermask",
    data="a",
    **NO_MEMORY,
)
ELECT = define(
    "elect_sync",
    family="elect",
    section="9.7.13.14",
    completion=Completion.AT_ISSUE,
    control="membermask",
    **NO_MEMORY,
)
ACTIVE_MASK = define(
    "activemask",
    family="activemask",
    section="9.7.13.11",
    completion=Completion.AT_ISSUE,
    **NO_MEMORY,
)
EXCHANGES = (*SHUFFLE, *VOTE, *WARP_REDUCE, *MATCH, *ELECT, *ACTIVE_MASK)
