"""The tensor cores and tensor memory: mma.sync, wgmma and tcgen05."""

from autograder.isa.forms import WarpMma
from autograder.isa.record import NO_MEMORY, Completion, Proxy, Space, define
from autograder.isa.tensor_forms import TensorMma, TmemCopy

MMA = define(
    "mma",
    "mma_f16acc",
    "mma_f16c_f32d",
    "mma_int",
    family="mma.sync",
    section="9.7.14.5.14",
    completion=Completion.SCOREBOARD,
    data="a b c",
    decoder=WarpMma.decode,
    movable=True,
    **NO_MEMORY,
)
MOVE_MATRIX = define(
    "movmatrix",
    family="movmatrix",
    section="9.7.14.5.17",
    completion=Completion.SCOREBOARD,
    data="a",
    **NO_MEMORY,
)

WGMMA = define(
    *(
        f"wgmma_{kind}_{source}"
        for kind in ("f16", "bf16", "f16_f16acc", "tf32", "fp8", "fp8_f16acc", "int")
        for source in ("ss", "rs")
    ),
    family="wgmma",
    section="9.7.15.5.2",
    reads=Space.SHARED,
    writes=Space.NONE,
    proxy=Proxy.ASYNC,
    completion=Completion.WGMMA_GROUP,
    control="scale_a scale_b trans_a trans_b",
    places="a_desc b_desc scale_d",
    data="a d",
    decoder=WarpMma.decode,
)
WGMMA_FENCE = define(
    "wgmma_fence",
    family="wgmma.fence",
    section="9.7.15.7.1",
    completion=Completion.AT_ISSUE,
    **NO_MEMORY,
)
WGMMA_COMMIT = define(
    "wgmma_commit_group",
    family="wgmma.commit",
    section="9.7.15.7.2",
    completion=Completion.AT_ISSUE,
    **NO_MEMORY,
)
WGMMA_WAIT = define(
    "wgmma_wait_group",
    family="wgmma.wait",
    section="9.7.15.7.3",
    completion=Completion.BLOCKS,
    control="group",
    **NO_MEMORY,
)

TMEM_ALLOCATE = define(
    "tcgen05_alloc",
    family="tcgen05.alloc",
    section="9.7.16.7.1",
    reads=Space.NONE,
    writes=Space.SHARED,
    proxy=Proxy.GENERIC,
    completion=Completion.BLOCKS,
    control="dst ncols",
)
TMEM_FREE = define(
    "tcgen05_dealloc",
    family="tcgen05.dealloc",
    section="9.7.16.7.1",
    completion=Completion.AT_ISSUE,
    control="ncols",
    places="taddr",
    **NO_MEMORY,
)
TMEM_RELINQUISH = define(
    "tcgen05_relinquish_alloc_permit",
    family="tcgen05.relinquish_alloc_permit",
    section="9.7.16.7.1",
    completion=Completion.AT_ISSUE,
    **NO_MEMORY,
)
TMEM_LOAD = define(
    "tcgen05_ld",
    "tcgen05_ld_split",
    "tcgen05_ld_red",
    "tcgen05_ld_red_split",
    family="tcgen05.ld",
    section="9.7.16.8.3",
    reads=Space.TENSOR,
    writes=Space.NONE,
    proxy=Proxy.ASYNC,
    completion=Completion.TCGEN05_WAIT,
    control="imm_half_splitoff",
    places="taddr",
    movable=True,
)
TMEM_STORE = define(
    "tcgen05_st",
    "tcgen05_st_split",
    family="tcgen05.st",
    section="9.7.16.8.4",
    reads=Space.NONE,
    writes=Space.TENSOR,
    proxy=Proxy.ASYNC,
    completion=Completion.TCGEN05_WAIT,
    control="imm_half_splitoff",
    places="taddr",
    data="r",
    movable=True,
)
TMEM_WAIT = define(
    "tcgen05_wait",
    family="tcgen05.wait",
    section="9.7.16.8.5",
    completion=Completion.BLOCKS,
    **NO_MEMORY,
)
TMEM_COPY = define(
    "tcgen05_cp",
    family="tcgen05.cp",
    section="9.7.16.9.2",
    reads=Space.SHARED,
    writes=Space.TENSOR,
    proxy=Proxy.ASYNC,
    completion=Completion.COMMIT,
    control="s_desc",
    places="taddr",
    decoder=TmemCopy.decode,
)
TENSOR_MMA = define(
    *(
        f"tcgen05_mma{form}_{source}"
        for form in ("", "_ws", "_block_scale", "_block_scale_block")
        for source in ("ss", "ts")
    ),
    family="tcgen05.mma",
    section="9.7.16.10.9.1",
    reads=Space.SHARED | Space.TENSOR,
    writes=Space.TENSOR,
    proxy=Proxy.ASYNC,
    completion=Completion.COMMIT,
    control="idesc",
    places="d_tmem a_tmem a_desc b_desc enable_input_d",
    data="disable_output_lane sfa_tmem sfb_tmem zero_col_mask",
    decoder=TensorMma.decode,
)
TENSOR_FENCE = define(
    "tcgen05_fence",
    family="tcgen05.fence",
    section="9.7.16.11.1",
    completion=Completion.AT_ISSUE,
    **NO_MEMORY,
)
TENSOR_COMMIT = define(
    "tcgen05_commit",
    "tcgen05_commit_multicast",
    family="tcgen05.commit",
    section="9.7.16.12.1",
    reads=Space.SHARED,
    writes=Space.SHARED,
    proxy=Proxy.GENERIC,
    completion=Completion.MBARRIER,
    control="mbar mask",
)
