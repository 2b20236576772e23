"""Asynchronous copies: cp.async, bulk and tensor copies, st.async, and their groups."""

from autograder.isa.record import NO_MEMORY, Completion, Proxy, Space, define

COPY_ASYNC = define(
    *(
        f"cp_async_{cache}{form}"
        for cache in ("ca", "cg")
        for form in ("", "_src_size", "_ignore_src")
    ),
    family="cp.async",
    section="9.7.9.25.3.1",
    reads=Space.GLOBAL,
    writes=Space.SHARED,
    proxy=Proxy.GENERIC,
    completion=Completion.COPY_GROUP,
    lanes="src_mem",
    control="dst_mem cp_size src_size ignore_src cache_policy",
)
COMMIT_COPIES = define(
    "cp_async_commit_group",
    family="cp.async.commit",
    section="9.7.9.25.3.2",
    completion=Completion.AT_ISSUE,
    **NO_MEMORY,
)
WAIT_FOR_COPIES = define(
    "cp_async_wait_group",
    family="cp.async.wait",
    section="9.7.9.25.3.3",
    completion=Completion.BLOCKS,
    control="group",
    **NO_MEMORY,
)
WAIT_FOR_ALL_COPIES = define(
    "cp_async_wait_all",
    family="cp.async.wait",
    section="9.7.9.25.3.3",
    completion=Completion.BLOCKS,
    **NO_MEMORY,
)

BULK_LOAD = define(
    "cp_async_bulk_g2s_cta",
    *(f"cp_async_bulk_g2s_cluster{mask}" for mask in ("", "_multicast16", "_multicast32")),
    family="bulk.copy",
    section="9.7.9.25.4.1",
    reads=Space.GLOBAL,
    writes=Space.SHARED,
    proxy=Proxy.ASYNC,
    completion=Completion.MBARRIER,
    control="dst_mem src_mem size mbar cta_mask cache_policy ignore_bytes_left ignore_bytes_right",
)
BULK_BETWEEN_CTAS = define(
    "cp_async_bulk_s2c",
    family="bulk.copy",
    section="9.7.9.25.4.1",
    reads=Space.SHARED,
    writes=Space.SHARED,
    proxy=Proxy.ASYNC,
    completion=Completion.MBARRIER,
    control="dst_mem src_mem size mbar",
)
BULK_STORE = define(
    "cp_async_bulk_s2g",
    family="bulk.copy",
    section="9.7.9.25.4.1",
    reads=Space.SHARED,
    writes=Space.GLOBAL,
    proxy=Proxy.ASYNC,
    completion=Completion.BULK_GROUP,
    control="dst_mem src_mem size cache_policy byte_mask",
)
BULK_REDUCE = define(
    "cp_reduce_async_bulk_s2g",
    "cp_reduce_async_bulk_s2g_f32_noftz",
    family="bulk.reduce",
    section="9.7.9.25.4.2",
    reads=Space.EITHER,
    writes=Space.GLOBAL,
    proxy=Proxy.ASYNC,
    completion=Completion.BULK_GROUP,
    control="dst_mem src_mem size cache_policy",
)
BULK_REDUCE_BETWEEN_CTAS = define(
    "cp_reduce_async_bulk_s2c",
    family="bulk.reduce",
    section="9.7.9.25.4.2",
    reads=Space.SHARED,
    writes=Space.SHARED,
    proxy=Proxy.ASYNC,
    completion=Completion.MBARRIER,
    control="dst_mem src_mem size mbar",
)
BULK_PREFETCH = define(
    "cp_async_bulk_prefetch",
    "cp_async_bulk_prefetch_evict_last",
    family="bulk.prefetch",
    section="9.7.9.25.4.3",
    completion=Completion.AT_ISSUE,
    control="src_mem size cache_policy",
    **NO_MEMORY,
)
BOX_LOAD = define(
    "cp_async_bulk_tensor_g2s_cta",
    *(f"cp_async_bulk_tensor_g2s_cluster{mask}" for mask in ("", "_multicast16", "_multicast32")),
    family="tma.load",
    section="9.7.9.25.5.2",
    reads=Space.GLOBAL,
    writes=Space.SHARED,
    proxy=Proxy.ASYNC,
    completion=Completion.MBARRIER,
    control="dst_mem tmap coords mbar cta_mask cache_policy",
)
BOX_STORE = define(
    "cp_async_bulk_tensor_s2g",
    family="tma.store",
    section="9.7.9.25.5.2",
    reads=Space.SHARED,
    writes=Space.GLOBAL,
    proxy=Proxy.ASYNC,
    completion=Completion.BULK_GROUP,
    control="tmap coords src_mem cache_policy",
)
BOX_REDUCE = define(
    "cp_reduce_async_bulk_tensor",
    family="tma.reduce",
    section="9.7.9.25.5.3",
    reads=Space.EITHER,
    writes=Space.GLOBAL,
    proxy=Proxy.ASYNC,
    completion=Completion.BULK_GROUP,
    control="tmap coords src_mem cache_policy",
)
BOX_PREFETCH = define(
    "cp_async_bulk_tensor_prefetch",
    "cp_async_bulk_tensor_prefetch_evict_last",
    family="tma.prefetch",
    section="9.7.9.25.5.4",
    completion=Completion.AT_ISSUE,
    control="tmap coords cache_policy",
    **NO_MEMORY,
)
COMMIT_STORES = define(
    "cp_async_bulk_commit_group",
    family="bulk.commit",
    section="9.7.9.25.6.1",
    completion=Completion.AT_ISSUE,
    **NO_MEMORY,
)
WAIT_FOR_STORES = define(
    "cp_async_bulk_wait_group",
    family="bulk.wait",
    section="9.7.9.25.6.2",
    completion=Completion.BLOCKS,
    control="group",
    **NO_MEMORY,
)

STORE_ASYNC = define(
    "st_async",
    "st_async_vec",
    family="st.async",
    section="9.7.9.12",
    reads=Space.NONE,
    writes=Space.SHARED,
    proxy=Proxy.ASYNC,
    completion=Completion.MBARRIER,
    control="addr mbar",
    data="b",
)
