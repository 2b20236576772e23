"""TVM's helpers that fill in an MMA's descriptors and addresses (PTX ISA 9.7.16.4)."""

from autograder.compiler.calls import builtin
from autograder.compiler.expressions import Evaluator, Result
from autograder.compiler.program import Value
from autograder.compiler.reader import Node
from autograder.isa.tensor_forms import KINDS, SUM_FORMATS

_OPERAND_CODES = {
    form.name: code
    for kind in ("kind::f16", "kind::tf32", "kind::f8f6f4", "kind::i8")
    for code, form in KINDS[kind].operands.items()
}


@builtin("cuda.get_tmem_addr")
def _tmem_address(ev: Evaluator, node: Node, base: Node, lane: Node, column: Node) -> Result:
    op = ev.emit.op
    offset = op("add", "int64", op("mul", "int64", ev.scalar(lane), 1 << 16), ev.scalar(column))
    return [op("add", "int64", ev.scalar(base), offset)]


@builtin("cuda.wgmma_encode_matrix_descriptor", "cuda.tcgen05_encode_matrix_descriptor")
def _matrix_descriptor(
    ev: Evaluator, node: Node, place: Node, address: Node, leading: Node, stride: Node, mode: Node
) -> None:
    op, swizzle, blackwell = ev.emit.op, ev.integer(mode), "tcgen05" in node[2]
    if not 0 <= swizzle <= 3 + blackwell:
        raise ev.emit.unsupported(f"swizzle mode {swizzle} in a matrix descriptor")

    def field(value: Value, shift: int) -> Value:
        return op("shl", "uint32", op("and", "uint32", value, 0x3FFF), shift)

    start = op("shr", "int64", ev.scalar(address), 4)
    low = op("or", "uint32", field(start, 0), field(ev.scalar(leading), 16))
    fixed = (0, 6, 4, 2, 1)[swizzle] << 29 | blackwell << 14
    high = op("or", "uint32", field(ev.scalar(stride), 0), fixed)
    ev.access.store(ev.pointer(place), "uint64", [op("pack", "uint64", low, high)])


def _shared_fields(ev: Evaluator, a: Node, b: Node, sizes: list[int]) -> int:
    m, n, k, a_major, b_major, _, negate_a, negate_b, *_, sparse = sizes
    if not {a[2], b[2]} <= _OPERAND_CODES.keys():
        raise ev.emit.unsupported(f"a tcgen05 MMA on {a[2]} and {b[2]}")
    codes = _OPERAND_CODES[a[2]] << 7 | _OPERAND_CODES[b[2]] << 10
    if k >= 64 << sparse:  # only packed FP4 has so long a K
        codes = 1 << 7 | 1 << 10 | (k == 96) << 31
    flags = sparse << 2 | negate_a << 13 | negate_b << 14 | a_major << 15 | b_major << 16
    return codes | flags | n >> 3 << 17 | m >> 4 << 24


@builtin("cuda.tcgen05_encode_instr_descriptor")
def _instruction_descriptor(
    ev: Evaluator, node: Node, place: Node, d: Node, a: Node, b: Node, *rest: Node
) -> None:
    sizes = [ev.integer(argument) for argument in rest]
    sums = next(code for code, form in SUM_FORMATS.items() if form.name == d[2])
    bits = _shared_fields(ev, a, b, sizes) | sums << 4 | sizes[-2] << 3
    ev.access.store(ev.pointer(place), "uint32", [ev.emit.const(bits)])


@builtin("cuda.tcgen05_encode_instr_descriptor_block_scaled")
def _scaled_instruction_descriptor(ev: Evaluator, node: Node, place: Node, *args: Node) -> None:
    op, (_, a, b, scales, _, a_scales, b_scales, *rest) = ev.emit.op, args
    fixed = _shared_fields(ev, a, b, [*map(ev.integer, rest)]) | ("e8m0" in scales[2]) << 23
    bits = ev.emit.const(fixed)
    # The top two bits of a scale's address say which byte of its word is meant.
    for address, shift in ((a_scales, 29), (b_scales, 4)):
        byte = op("shr", "uint32", ev.scalar(address, "uint32"), 30)
        bits = op("or", "uint32", bits, op("shl", "uint32", byte, shift))
    ev.access.store(ev.pointer(place), "uint32", [bits])


@builtin("cuda.runtime_instr_desc")
def _choose_scale_byte(ev: Evaluator, node: Node, place: Node, byte: Node) -> None:
    op, pointer = ev.emit.op, ev.pointer(place)
    rest = op("and", "uint32", ev.access.load(pointer, "uint32")[0], ~0x60000030 & 0xFFFFFFFF)
    fields = op("mul", "uint32", ev.scalar(byte, "uint32"), 1 << 29 | 1 << 4)
    ev.access.store(pointer, "uint32", [op("or", "uint32", rest, fields)])
