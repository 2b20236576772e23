"""Kernels that calibrate the time model: microbenchmarks, and the course's kinds of kernel."""

from functools import partial

from tests.evidence.timed_kernels import (
    MI,
    barriers,
    boxes,
    chase,
    copy,
    direct_transpose,
    empty,
    fill,
    fma_gemm,
    looping_copy,
    ping_pong,
    read,
    row_sums,
    scatter,
    tiled_transpose,
    wgmma_gemm,
)


def named(*builders):
    def name(builder):
        return "-".join([builder.func.__name__, *map(str, builder.args)])

    return {name(builder): builder for builder in builders}


FITTED = named(
    *(partial(empty, *grid) for grid in [(1, 32), (65536, 32), (65536, 256), (16384, 1024)]),
    *(partial(chase, hops, 512) for hops in (512, 4096)),
    *(partial(read, size * MI, ctas) for size, ctas in [(4, 1024), (16, 4096), (64, 16384)]),
    *(partial(read, 64 * MI, ctas, 1, loads) for ctas, loads in [(128, 1), (128, 8), (512, 2)]),
    *(partial(read, size * MI // 4, 1024, 1024 // size) for size in (32, 64)),
    partial(read, MI, 32, 32, 8),
    *(partial(fill, size * MI, size * 1024) for size in (4, 16, 64)),
    *(partial(fill, 16 * MI, *how) for how in [(32,), (1024, 8, 4), (1024, 32, 1), (1024, 4, 1)]),
    *(partial(scatter, *how) for how in [(1, 1), (4, 1), (1, 4), (1, 12)]),
    *(partial(barriers, 2000, *how) for how in [(128, 128), (128, 8), (512, 8), (1024, 32)]),
    partial(ping_pong, 2000),
    *(
        partial(boxes, *how)
        for how in [(64, 1, 500, 1, 8), (4096, 1, 500, 1, 128), (128, 1, 500, 1, 128)]
    ),
    *(partial(boxes, 4096, 132, 400, stages, 128) for stages in (1, 2, 4, 8)),
    *(partial(boxes, 131072, 128, 128, stages, 128) for stages in (1, 2, 8)),
    *(partial(boxes, 128, 1, 2000, 8, height) for height in (8, 128)),
    partial(copy, 128 * MI, 4, 2),
    partial(wgmma_gemm, 1408, 3072, 16384, 128, 256, 4),
    partial(wgmma_gemm, 128, 256, 16384, 128, 256, 4),
    partial(wgmma_gemm, 64, 64, 16384, 64, 64, 8),
)
COURSE_KINDS = named(
    *(partial(copy, *how) for how in [(22 * MI, 2, 1, 128), (26 * MI, 1, 2), (11 * MI, 4, 2, 512)]),
    *(partial(copy, *how) for how in [(44 * MI, 4, 2), (22 * MI, 2, 2, 1024), (13 * MI, 2, 1, 64)]),
    *(partial(copy, 11 * MI, 1, 2, 256, stride) for stride in (2, 5)),
    *(partial(looping_copy, 44 * MI, *how) for how in [(88, 2), (176, 4), (352, 1), (704, 2)]),
    *(partial(direct_transpose, 2816, scatter) for scatter in (False, True)),
    *(partial(tiled_transpose, 2816, side, pad) for side in (16, 32, 64) for pad in (0, 1)),
    *(partial(row_sums, 11264, 2816, 256, how) for how in ("shuffles", "tree", "runs")),
    *(partial(row_sums, 5632, 6144, 512, how) for how in ("shuffles", "tree", "runs")),
    *(partial(fma_gemm, 1408, each) for each in (2, 4)),
    *(partial(wgmma_gemm, 2816, 5632, 2816, 128, 256, stages) for stages in (1, 2, 4)),
    *(partial(wgmma_gemm, 3840, 2816, 2304, 128, 128, stages) for stages in (1, 3, 5)),
    *(partial(wgmma_gemm, 2816, 2304, 3328, *how) for how in [(64, 128, 2), (64, 256, 3)]),
    partial(wgmma_gemm, 2816, 2304, 3328, 128, 64, 4),
    partial(wgmma_gemm, 5632, 3456, 1792, 128, 192, 3),
)
