"""Blackwell's MMAs in every kind, on whole numbers so that each sum is exact.

One kernel holds every instruction and is told at run time which to issue, since NumSim takes long
to compile a kernel. It fills shared and tensor memory, issues one, and writes out 64 columns.
"""

import zlib
from dataclasses import dataclass

import numpy as np
from tvm.backend.cuda.lang.pipeline import MBarrier
from tvm.script import tirx as T

from autograder.isa.tensor_forms import KINDS
from autograder.isa.types import FORMATS
from tests.evidence.tensor_memory_forms import move, wait_for_loads, wait_for_stores

SHARED_WORDS, COLUMNS, KEPT = 8192, 128, 64
A_COLUMN, A_SCALES, B_SCALES = 64, 80, 96
_PLAIN = ("f16", "tf32", "f8f6f4", "i8")
_SCALED = ("mxf8f6f4.block_scale.scale_vec::1X", "mxf4.block_scale.scale_vec::2X")
_SCALED += ("mxf4nvf4.block_scale.scale_vec::4X", "mxf4nvf4.block_scale.block16")
# The action, the rest of the name, and whether A is in tensor memory
ISSUED = [("mma", f"kind::{kind}", tmem) for kind in _PLAIN + _SCALED for tmem in (False, True)]
ISSUED += [("mma.ws", f"kind::{kind}", tmem) for kind in _PLAIN[::2] for tmem in (False, True)]
ISSUED += [("cp", f"128x256b.b8x16.{packing}", False) for packing in ("b4x16_p64", "b6x16_p32")]


def _issue(number, ctas, base, start, Args):
    action, rest, in_tmem = ISSUED[number]
    instruction = T.ptx[f"tcgen05.{action}.cta_group::{ctas}.{rest}"]
    d, bits, lanes = (T.cast(Args[i], "uint32") for i in (1, 4, 6))
    a, b, adds = Args[2] + start, Args[3] + start, Args[5] > T.uint64(0)
    a = base + (d & T.uint32(0xFFFF0000)) + T.uint32(A_COLUMN) if in_tmem else a
    if action == "cp":
        return instruction(base, a)
    if action == "mma.ws":
        return instruction(base + d, a, b, bits, adds, Args[6])
    scales = [base + T.uint32(A_SCALES), base + T.uint32(B_SCALES)]
    return instruction(
        base + d, a, b, bits, *(scales if "scale" in rest else [lanes] * 4 * ctas), adds
    )


def kernel_for(ctas):
    group = f"cta_group::{ctas}"
    numbers = [n for n, (action, *_) in enumerate(ISSUED) if ctas == 1 or action == "mma"]
    commit = f"tcgen05.commit.{group}.mbarrier::arrive::one.shared::cluster"

    def issue_chosen(base, start, Args):
        for number in numbers:
            with T.If(Args[0] == T.uint64(number)), T.Then():
                T.evaluate(_issue(number, ctas, base, start, Args))

    @T.inline
    def meet():
        T.ptx["tcgen05.fence::before_thread_sync"]()
        T.cuda.cluster_sync()
        T.ptx["tcgen05.fence::after_thread_sync"]()

    @T.prim_func
    def kernel(
        Args: T.Buffer((7,), "uint64"),
        Shared: T.Buffer((ctas, SHARED_WORDS), "uint32"),
        Tensor: T.Buffer((ctas, COLUMNS, 128), "uint32"),
        Y: T.Buffer((ctas, KEPT, 128), "uint32"),
    ):
        T.device_entry()
        rank = T.cta_id_in_cluster([ctas])
        cta = T.cta_id([ctas])
        warpgroup = T.warpgroup_id([1])
        warp = T.warp_id_in_wg([4])
        t = T.thread_id_in_wg([128])
        pool = T.SMEMPool()
        tile = pool.alloc((SHARED_WORDS,), "uint32", align=1024)
        finished = MBarrier(pool, 1)
        slot = pool.alloc((1,), "uint32")
        pool.commit()
        finished.init(1)
        for i in range(SHARED_WORDS // 128):
            tile[i * 128 + t] = Shared[cta, i * 128 + t]
        T.ptx["fence.proxy.async.shared::cta"]()
        meet()
        if warp == 0:
            T.ptx[f"tcgen05.alloc.{group}.sync.aligned.shared::cta.b32"](
                slot.ptr_to([0]), T.uint32(COLUMNS)
            )
        meet()
        base: T.let = slot[0]
        own: T.let = base + T.uint32(warp * 32 << 16)
        words = T.alloc_local((8,), "uint32")
        for part in range(COLUMNS // 8):
            for i in T.unroll(8):
                words[i] = Tensor[cta, part * 8 + i, t]
            move("st", "32x32b", 8, own + T.cast(part * 8, "uint32"), words, 8)
            wait_for_stores()
        meet()
        if t + cta == 0:
            start: T.let = T.cast(T.cuda.cvta_generic_to_shared(tile.ptr_to([0])) >> 4, "uint64")
            issue_chosen(base, start, Args)
            T.ptx[f"{commit}.multicast::cluster.b64"](finished.ptr_to([0]), T.uint16(2**ctas - 1))
        finished.wait(0, 0)
        T.ptx["tcgen05.fence::after_thread_sync"]()
        for part in range(KEPT // 8):
            move("ld", "32x32b", 8, own + T.cast(part * 8, "uint32"), words, 8)
            wait_for_loads()
            for i in T.unroll(8):
                Y[cta, part * 8 + i, t] = words[i]
        meet()
        if warp == 0:
            T.ptx[f"tcgen05.relinquish_alloc_permit.{group}.sync.aligned"]()
            T.ptx[f"tcgen05.dealloc.{group}.sync.aligned.b32"](base, T.uint32(COLUMNS))

    return kernel


def _whole(generator, token, words):
    """Words of whole numbers from -2 to 2, packed tight."""
    form = FORMATS[token]
    values = generator.integers(0 if token == "u8" else -2, 3, words * 32 // form.bits + 1)
    codes = values.astype(np.float32).astype(form.scalar)
    if form.bits >= 8:
        return codes[:-1].view(np.uint32)
    bits = np.unpackbits(codes.view(np.uint8)[:, None], axis=1, count=form.bits, bitorder="little")
    return np.packbits(bits.ravel()[: 32 * words], bitorder="little").view(np.uint32)


@dataclass(frozen=True)
class Form:
    instruction: str  # such as "mma kind::f16"
    types: str  # of D, A and B
    m: int = 128
    n: int = 32
    ctas: int = 1
    in_tmem: bool = False
    swizzle: int = 0  # as the matrix descriptor numbers them
    flags: int = 0  # further bits of the instruction descriptor
    lane: int = 0
    mask: int = 0  # disabled lanes, or a `.ws` MMA's zero-column descriptor
    adds: bool = True

    def _descriptor(self):
        action, rest = self.instruction.split()
        if action == "cp":
            return 0
        kind, (d, a, b) = KINDS[rest.partition(".")[0]], self.types.split()
        codes = {form.token: code for code, form in kind.operands.items()}
        bits = codes[a] << 7 | codes[b] << 10 | self.n // 8 << 17 | self.m // 16 << 24
        return bits | self.flags | (not kind.scales) * ("f16", "f32", "s32").index(d) << 4

    def _operand(self, generator, token, words, in_tmem=False):
        bits = FORMATS[token].bits
        if bits >= 8 or "kind::mxf4" in self.instruction:
            return _whole(generator, token, words)
        if in_tmem:
            codes = (
                generator.integers(-2, 3, 4 * words)
                .astype(np.float32)
                .astype(FORMATS[token].scalar)
            )
            return (codes.view(np.uint8) << 2 * (bits == 4)).view(np.uint32)
        packed = _whole(generator, token, words * bits // 8).reshape(-1, bits // 2)
        return np.pad(packed, [(0, 0), (0, 4 - bits // 2)], constant_values=0x77777777).ravel()

    def _scales(self, generator, columns, copies):
        """1, 2 or 4, alike in `copies` neighbouring quarters of the lanes."""
        powers = generator.integers(3, size=(columns, 4 // copies, 1, 128), dtype=np.uint8)
        codes = 127 + powers if self.flags >> 23 & 1 else 0x38 + 8 * powers
        return np.repeat(codes, copies, axis=2).reshape(columns, -1).view(np.uint32)

    def arguments(self):
        generator, (d, a, b) = (
            np.random.default_rng(zlib.crc32(repr(self).encode())),
            self.types.split(),
        )
        half = SHARED_WORDS // 2
        shared = [[self._operand(generator, t, half) for t in (a, b)] for _ in range(self.ctas)]
        tensor = np.zeros((self.ctas, COLUMNS, 128), np.uint32)
        b_scales = self._scales(generator, 8, 2 if self.m == 64 * self.ctas else 4)
        for words in tensor:
            words[:KEPT] = _whole(generator, d, KEPT * 128).reshape(-1, 128) & (
                0xFFFF if d == "f16" else 0xFFFFFFFF
            )
            words[A_COLUMN:A_SCALES] = self._operand(generator, a, 2048, True).reshape(-1, 128)
            words[A_SCALES : A_SCALES + 4] = self._scales(generator, 4, 4)
            words[B_SCALES : B_SCALES + 8] = b_scales
        leading, stride = {0: (8, 16), 1: (64, 32), 2: (256, 64), 4: (128, 32)}[self.swizzle]
        leading, stride = (
            (8, 32) if self.flags >> 15 & 3 and not self.swizzle else (leading, stride)
        )
        matrix = leading << 16 | stride << 32 | 1 << 46 | self.swizzle << 61
        number = ISSUED.index((*self.instruction.split(), self.in_tmem))
        given = [
            number,
            self.lane << 16,
            matrix,
            matrix + half // 4,
            self._descriptor(),
            self.adds,
            self.mask,
        ]
        output = np.zeros((self.ctas, KEPT, 128), np.uint32)
        return [np.array(given, np.uint64), np.reshape(shared, (self.ctas, -1)), tensor, output]


NEGATE_A, A_MN_MAJOR, B_MN_MAJOR, E8M0 = 1 << 13, 1 << 15, 1 << 16, 1 << 23
_BOTH = A_MN_MAJOR | B_MN_MAJOR
_F16, _TF32, _F8, _I8, _MX8, _MX4, _NV4, _NV4_BLOCK = (f"mma kind::{k}" for k in _PLAIN + _SCALED)
_WS, _WS8 = "mma.ws kind::f16", "mma.ws kind::f8f6f4"
_HALVES, _FP8, _FP4 = "f32 f16 f16", "f32 e4m3 e5m2", "f32 e2m1 e2m1"
# Spans of four used columns and three zeroed, each part starting elsewhere, shifted by two
_ZEROES = 0x01020100 | 3 << 32 | 1 << 39 | 2 << 40 | 3 << 48 | 2 << 56


def scale_bytes(a, b):
    return a << 29 | b << 4


FORMS = {
    "N of 24": Form(_F16, _HALVES, n=24),
    "fp16 sums": Form(_F16, "f16 f16 f16"),
    "bf16 negated": Form(_F16, "f32 bf16 bf16", flags=NEGATE_A, adds=False),
    "lanes disabled": Form(_F16, _HALVES, mask=0x00FF00F1),
    "64 rows from TMEM at lane 16": Form(_F16, _HALVES, m=64, in_tmem=True, lane=16),
    "pair of 64 rows": Form(_F16, _HALVES, ctas=2),
    "pair of 64 rows from TMEM": Form(_F16, _HALVES, ctas=2, in_tmem=True),
    "tf32 MN-major": Form(_TF32, "f32 tf32 tf32", swizzle=1, flags=_BOTH),
    "tf32 from TMEM": Form(_TF32, "f32 tf32 tf32", in_tmem=True),
    "fp8": Form(_F8, _FP8, swizzle=2),
    "fp8 into fp16": Form(_F8, "f16 e5m2 e4m3", m=64),
    "fp8 MN-major": Form(_F8, _FP8, swizzle=2, flags=_BOTH),
    "fp8 MN-major unswizzled": Form(_F8, _FP8, flags=_BOTH),
    "fp8 pair": Form(_F8, _FP8, m=256, ctas=2, swizzle=4),
    "fp6 by fp4": Form(_F8, "f32 e2m3 e2m1", swizzle=2),
    "fp4 by fp6": Form(_F8, "f32 e2m1 e3m2"),
    **{
        f"{a} from TMEM": Form(_F8, f"f32 {a} e4m3", in_tmem=True) for a in ("e4m3", "e3m2", "e2m1")
    },
    "int8": Form(_I8, "s32 s8 u8", n=24),
    "int8 pair from TMEM": Form(_I8, "s32 u8 s8", m=256, ctas=2, in_tmem=True),
    "mxfp8": Form(_MX8, _FP8, n=56, flags=E8M0 | scale_bytes(1, 3)),
    "mxfp8 by mxfp4": Form(_MX8, "f32 e4m3 e2m1", swizzle=2, flags=E8M0 | scale_bytes(2, 0)),
    "mxfp8 from TMEM": Form(_MX8, _FP8, in_tmem=True, flags=E8M0),
    "mxfp8 pair": Form(_MX8, _FP8, m=256, n=64, ctas=2, flags=E8M0 | scale_bytes(3, 1)),
    "mxfp8 pair of 64 rows": Form(_MX8, _FP8, n=128, ctas=2, flags=E8M0),
    "mxfp4": Form(_MX4, _FP4, n=64, flags=E8M0 | scale_bytes(2, 0)),
    "mxfp4 pair": Form(_MX4, _FP4, m=256, n=64, ctas=2, flags=E8M0 | scale_bytes(0, 2)),
    "nvfp4": Form(_NV4, _FP4, n=64, swizzle=2),
    "nvfp4 from TMEM": Form(_NV4, _FP4, in_tmem=True),
    "nvfp4 pair": Form(_NV4, _FP4, m=256, n=64, ctas=2),
    "nvfp4 by blocks": Form(_NV4_BLOCK, _FP4, flags=NEGATE_A),
    "nvfp4 with e8m0 scales": Form(_NV4, _FP4, flags=E8M0),
    **{f"ws of {m} rows": Form(_WS, _HALVES, m=m, n=64) for m in (32, 64, 128)},
    **{f"ws of {m} rows from TMEM": Form(_WS, _HALVES, m=m, n=128, in_tmem=True) for m in (32, 64)},
    "ws with zeroed columns": Form(_WS, _HALVES, m=32, n=64, mask=_ZEROES, flags=1 << 30),
    "ws in fp8": Form(_WS8, _FP8, m=64, n=128),
    "cp of padded fp4": Form("cp 128x256b.b8x16.b4x16_p64", "f32 e2m1 e2m1"),
    "cp of padded fp6": Form("cp 128x256b.b8x16.b6x16_p32", "f32 e3m2 e3m2"),
}
