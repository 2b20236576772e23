"""FITTED sets the Hopper figures. Errors on SEEN changed the model, and HELD_OUT only judges it.

When a change is made because of HELD_OUT, move its kernels to SEEN and record a new one.
"""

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
SEEN = named(
    *(partial(copy, size * MI, 1) for size in (4, 16)),
    *(partial(copy, size * MI, 4) for size in (2, 16, 64)),
    partial(copy, 32 * MI, 1, 8),
    partial(copy, 32 * MI, 2, 1, 128),
    *(partial(copy, 8 * MI, 1, 4, 256, stride) for stride in (2, 8)),
    *(partial(looping_copy, 32 * MI, *how) for how in [(128, 1), (256, 2), (256, 8)]),
    *(partial(direct_transpose, 4096, scatter) for scatter in (False, True)),
    *(partial(tiled_transpose, 4096, side, pad) for side in (32, 64) for pad in (0, 1)),
    *(partial(tiled_transpose, 8192, 32, pad) for pad in (0, 1)),
    *(partial(row_sums, 8192, 4096, 256, how) for how in ("shuffles", "tree", "runs")),
    *(partial(row_sums, 32768, 512, 512, how) for how in ("shuffles", "tree")),
    partial(row_sums, 2048, 8192, 128, "shuffles"),
    *(partial(fma_gemm, 1024, each) for each in (1, 2, 4)),
    *(partial(wgmma_gemm, 4096, 4096, 4096, 128, 256, stages) for stages in (1, 2, 4)),
    *(partial(wgmma_gemm, 4096, 4096, 4096, 128, 128, stages) for stages in (1, 3, 6)),
    *(
        partial(wgmma_gemm, 2048, 2048, 2048, *how)
        for how in [(64, 64, 4), (64, 128, 2), (128, 256, 3)]
    ),
    partial(wgmma_gemm, 1024, 1024, 1024, 128, 64, 4),
    partial(wgmma_gemm, 8192, 8192, 2048, 128, 256, 4),
    *(partial(copy, *how) for how in [(6 * MI, 2), (24 * MI, 1, 2), (12 * MI, 4, 4, 512)]),
    *(partial(copy, *how) for how in [(3 * MI, 4, 2), (12 * MI, 1, 1, 1024), (48 * MI, 4, 1, 64)]),
    *(partial(copy, 6 * MI, 1, 2, 256, stride) for stride in (3, 4)),
    *(partial(looping_copy, 24 * MI, *how) for how in [(96, 2), (128, 4), (384, 1), (768, 4)]),
    *(partial(direct_transpose, 3072, scatter) for scatter in (False, True)),
    *(partial(tiled_transpose, 3072, side, pad) for side in (16, 32, 64) for pad in (0, 1)),
    *(partial(row_sums, 4096, 3072, 128, how) for how in ("shuffles", "tree", "runs")),
    *(partial(row_sums, 16384, 1024, 256, how) for how in ("shuffles", "tree")),
    partial(row_sums, 4096, 2048, 1024, "tree"),
    *(partial(fma_gemm, 768, each) for each in (2, 3)),
    *(partial(wgmma_gemm, 3072, 3072, 3072, 128, 256, stages) for stages in (1, 2, 4)),
    *(partial(wgmma_gemm, 2560, 4096, 2048, 128, 128, stages) for stages in (1, 2, 5)),
    *(
        partial(wgmma_gemm, 1536, 3072, 4096, *how)
        for how in [(64, 64, 3), (64, 256, 4), (128, 64, 2)]
    ),
    partial(wgmma_gemm, 6144, 6144, 1024, 128, 192, 3),
    *(partial(copy, *how) for how in [(10 * MI, 1), (20 * MI, 2, 2), (40 * MI, 4, 2, 512)]),
    *(partial(copy, *how) for how in [(5 * MI, 4, 1), (20 * MI, 2, 1, 1024), (30 * MI, 2, 1, 64)]),
    *(partial(copy, 5 * MI, 1, 4, 256, stride) for stride in (5, 6)),
    *(partial(looping_copy, 40 * MI, *how) for how in [(80, 4), (160, 1), (320, 2), (640, 8)]),
    *(partial(direct_transpose, 5120, scatter) for scatter in (False, True)),
    *(partial(tiled_transpose, 5120, side, pad) for side in (16, 32, 64) for pad in (0, 1)),
    *(partial(row_sums, 6144, 5120, 256, how) for how in ("shuffles", "tree", "runs")),
    *(partial(row_sums, 24576, 1536, 128, how) for how in ("shuffles", "tree", "runs")),
    *(partial(fma_gemm, 1280, each) for each in (2, 4)),
    *(partial(wgmma_gemm, 5120, 5120, 2560, 128, 256, stages) for stages in (1, 2, 3)),
    *(partial(wgmma_gemm, 3584, 2048, 3072, 128, 128, stages) for stages in (1, 2, 4)),
    *(partial(wgmma_gemm, 2560, 2560, 2560, *how) for how in [(64, 128, 4), (64, 256, 2)]),
    partial(wgmma_gemm, 2560, 2560, 2560, 128, 64, 3),
    partial(wgmma_gemm, 7168, 3072, 1536, 128, 192, 4),
    *(partial(copy, *how) for how in [(14 * MI, 2, 1, 128), (28 * MI, 1, 4), (7 * MI, 4, 2, 512)]),
    *(partial(copy, *how) for how in [(56 * MI, 4, 1), (14 * MI, 1, 2, 1024), (21 * MI, 4, 2, 64)]),
    *(partial(copy, 7 * MI, 1, 2, 256, stride) for stride in (2, 7)),
    *(partial(looping_copy, 28 * MI, *how) for how in [(112, 2), (224, 1), (448, 4), (896, 2)]),
    *(partial(direct_transpose, 3584, scatter) for scatter in (False, True)),
    *(partial(tiled_transpose, 3584, side, pad) for side in (16, 32, 64) for pad in (0, 1)),
    *(partial(row_sums, 7168, 3584, 256, how) for how in ("shuffles", "tree", "runs")),
    *(partial(row_sums, 12288, 4096, 512, how) for how in ("shuffles", "tree", "runs")),
    *(partial(fma_gemm, 1536, each) for each in (2, 4)),
    *(partial(wgmma_gemm, 3584, 4608, 3584, 128, 256, stages) for stages in (1, 2, 4)),
    *(partial(wgmma_gemm, 4608, 2304, 1792, 128, 128, stages) for stages in (1, 3, 6)),
    *(partial(wgmma_gemm, 1792, 3584, 3584, *how) for how in [(64, 128, 3), (64, 256, 3)]),
    partial(wgmma_gemm, 1792, 3584, 3584, 128, 64, 4),
    partial(wgmma_gemm, 4608, 4608, 2304, 128, 192, 2),
    *(partial(copy, *how) for how in [(18 * MI, 2, 2, 128), (36 * MI, 1, 1), (9 * MI, 4, 1, 512)]),
    *(partial(copy, *how) for how in [(54 * MI, 4, 4), (18 * MI, 1, 1, 1024), (27 * MI, 4, 1, 64)]),
    *(partial(copy, 9 * MI, 1, 2, 256, stride) for stride in (3, 8)),
    *(partial(looping_copy, 36 * MI, *how) for how in [(72, 4), (144, 2), (288, 1), (576, 4)]),
    *(partial(direct_transpose, 4608, scatter) for scatter in (False, True)),
    *(partial(tiled_transpose, 4608, side, pad) for side in (16, 32, 64) for pad in (0, 1)),
    *(partial(row_sums, 9216, 2560, 256, how) for how in ("shuffles", "tree", "runs")),
    *(partial(row_sums, 10240, 4096, 128, how) for how in ("shuffles", "tree", "runs")),
    *(partial(fma_gemm, 1152, each) for each in (2, 4)),
    *(partial(wgmma_gemm, 4608, 3840, 3072, 128, 256, stages) for stages in (1, 2, 3)),
    *(partial(wgmma_gemm, 3328, 3328, 2560, 128, 128, stages) for stages in (1, 2, 4)),
    *(partial(wgmma_gemm, 2304, 2816, 3072, *how) for how in [(64, 128, 4), (64, 256, 4)]),
    partial(wgmma_gemm, 2304, 2816, 3072, 128, 64, 3),
    partial(wgmma_gemm, 5376, 3840, 2048, 128, 192, 4),
)
HELD_OUT = named(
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
