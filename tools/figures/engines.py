"""Module 3: mbarriers, TMA, the tensor core and clusters."""

import numpy as np
from tvm.tirx.layout import tcgen05_atom_layout

from autograder import simulate
from tools.figures.canvas import Canvas, Marked, Spans
from tools.figures.sources import names_beside, places


def handoff() -> Canvas:
    """Warp 0 writes a note, arrives and goes on. Warp 1 waits until that arrival, and then reads
    the note."""
    f = Canvas(130, "The one who arrives never stops. Only the one who waits does.")
    writer: Spans = [
        (0, 4, "writes `note`", "access"),
        (4, 2.4, "`written.arrive`", "barrier heavy"),
    ]
    reader: Spans = [(0, 7, "`written.wait` blocks", "idle"), (7, 4, "reads `note`", "access")]
    rows: dict[str, Spans] = {
        "warp 0": [*writer, (6.4, 4.6, "free to go on", "threads")],
        "": [],
        "warp 1": reader,
    }
    f.rows_in_time((72, 12), 57, rows)
    f.arrow((400, 34), (471, 68), signal=True)
    return f


def phases() -> Canvas:
    """An mbarrier with a count of three goes through phases 0, 1 and 2. Its pending count falls
    with each arrival and resets. Waits for parity 0 and parity 1 block in alternate phases."""
    f = Canvas(170, "A barrier with a count of 3. Each third arrival begins a new phase.")
    rows: dict[str, Spans] = {
        "phase": [(3 * phase, 3, phase, "barrier heavy") for phase in range(3)],
        "arrivals to come": [(step, 1, 3 - step % 3, "") for step in range(9)],
    }
    for parity in (0, 1):
        rows[f"`wait(slot, {parity})`"] = [
            (3 * phase, 3, *(("blocks", "idle") if phase % 2 == parity else ("passes", "threads")))
            for phase in range(3)
        ]
    f.rows_in_time((130, 22), 63, rows, axis="arrivals")
    return f


def ring() -> Canvas:
    """A ring of four slots between a producer and a consumer. The consumer reads slot 0, slot 1 is
    full, the producer writes slot 2 and slot 3 is free. The barrier loaded signals forwards, and
    consumed backwards."""
    f = Canvas(
        196, "Both walk the same slots in the same order. Each slot has its own two barriers."
    )
    states = [("item 4\nbeing read", "threads"), ("item 5\nfull", "load")]
    states += [("item 6\nbeing written", "access"), ("free", "idle")]
    slots = [f.box(170 + 100 * slot, 72, 100, 46, *state) for slot, state in enumerate(states)]
    producer = f.box(370, 8, 100, 28, "producer", "access heavy")
    consumer = f.box(170, 158, 100, 28, "consumer", "threads heavy")
    f.arrow(producer.bottom(), slots[2].top())
    f.arrow(slots[0].bottom(), consumer.top())
    f.arrow(producer.left(), (110, 22), (110, 172), consumer.left(), signal=True)
    f.arrow(consumer.right(), (630, 172), (630, 22), producer.right(), signal=True)
    f.text(104, 96, "`loaded`", "end")
    f.text(636, 96, "`consumed`", "start")
    f.arrow(
        slots[3].bottom(),
        (520, 140),
        (250, 140),
        slots[0].bottom(0.8),
        label="after slot 3 comes slot 0",
        below=True,
    )
    return f


def tma_box() -> Canvas:
    """A 16 by 32 box within a 64 by 64 tensor. One thread issues the copy, TMA moves the box to a
    dense tile in shared memory, and the bytes are counted off on the barrier loaded."""
    x, y = np.zeros((64, 64), "float32"), np.zeros((16, 32), "float32")
    trace = simulate(names_beside("engines.tma_load")["one_box"], x, y).trace
    copy = next(step.detail for step in trace if step.instruction == "tma.load")
    (left, top), size = copy["coordinates"], copy["bytes"]
    f = Canvas(
        196, "`one_box`, below. The thread names a corner, and the tensor map knows the rest."
    )
    f.text(96, 16, "`X`, in global memory", "bold")
    f.box(16, 28, 160, 160)
    box = f.box(16 + 2.5 * left, 28 + 2.5 * top, 80, 40, f"box at\n[{top}, {left}]", "load heavy")
    engine = f.box(290, 48, 100, 40, "TMA", "load")
    tile = f.box(520, 48, 170, 40, f"`{copy['tile']}`, in shared memory", "access")
    thread = f.box(290, 144, 100, 40, "one thread", "threads")
    barrier = f.box(520, 144, 170, 40, f"`{copy['barrier']}`", "barrier")
    f.arrow(box.right(), engine.left())
    f.arrow(engine.right(), tile.left())
    f.arrow(thread.top(), engine.bottom(), label="issues", signal=True)
    f.arrow(thread.right(), barrier.left(), label=f"expect {size:,} bytes", signal=True)
    f.arrow(tile.bottom(0.3), barrier.top(0.3), label=f"{size:,} have landed", signal=True)
    return f


def tma_store() -> Canvas:
    """Threads fill a tile, and then TMA reads it and writes global memory. The tile belongs to the
    threads, then to TMA until its read has finished, then to the threads again."""
    f = Canvas(130, "The tile changes hands twice, and each time somebody has to say so.")
    f.rows_in_time(
        (76, 12),
        52,
        {
            "threads": [
                (0, 3.4, "fill `tile`", "access"),
                (8.4, 3.6, "fill `tile` again", "access"),
            ],
            "": [],
            "TMA": [
                (4.6, 2.8, "reads `tile`", "store heavy"),
                (7.4, 4, "the bytes travel on to `Y`", "store"),
            ],
        },
    )
    f.arrow((253, 34), (315, 68), signal=True)
    f.arrow((461, 68), (513, 34), signal=True)
    f.text(268, 54, "1. it must see the tile", "end")
    f.text(502, 54, "2. it must have read the tile", "start")
    return f


def tma_edge() -> Canvas:
    """A box hangs over the bottom right corner of a tensor. In shared memory the whole box arrives,
    with zeros where it was outside."""
    f = Canvas(176, "A load fills the overhang with zeros, and counts the whole box's bytes.")
    f.grid((90, 30), (5, 7), (28, 22), lambda r, c: ("", "load" * (r > 2 and c > 3)), "the tensor")
    box = f.box(202, 96, 140, 66, kind="open heavy")

    def cell(row: int, column: int) -> Marked:
        return ("x", "load") if row < 2 and column < 3 else (0, "idle")

    f.arrow(
        box.right(),
        f.grid((470, 96), (3, 5), (28, 22), cell, "in shared memory").left(),
        label="TMA",
    )
    return f


def tmem_allocation() -> Canvas:
    """The 512 columns of tensor memory, with one CTA's 128, another CTA's 32 and the rest free. The
    threads of a warpgroup store to their allocation and load from it, a row each."""
    f = Canvas(
        190, "A CTA takes whole columns. Thread `t` of a warpgroup reaches lane `t` of them."
    )
    f.text(476, 16, "tensor memory: 128 lanes × 512 columns", "bold")
    parts = [
        (112, "this CTA's\n128 columns", "mma heavy"),
        (56, "another\nCTA's", "mma"),
        (280, "free", "idle"),
    ]
    memory = f.strip((252, 30), 132, parts)
    names = ["thread 0", "thread 1", "…", "thread 127"]
    registers = f.grid((16, 30), (4, 1), (110, 33), lambda r, _: (names[r], "threads"), "registers")
    f.arrow(registers.right(0.3), memory.left(0.3), label="`tcgen05.st`")
    f.arrow(memory.left(0.7), registers.right(0.7), label="`tcgen05.ld`")
    f.text(252, 174, "`base`", "small")
    return f


def mma_operands() -> Canvas:
    """One thread issues an MMA. The tensor core reads A and B from shared memory, sums in tensor
    memory, and arrives on an mbarrier, after which four warps read the sums."""
    f = Canvas(186, "No operand passes through a register, so one thread can give the order.")
    f.frame(10, 8, 130, 104, "shared memory")
    core = f.box(220, 48, 110, 44, "tensor core", "mma heavy")
    for row, name in enumerate(("`As`", "`Bs`")):
        f.arrow(f.box(30, 36 + 36 * row, 90, 30, name, "load").right(), core.left(0.3 + 0.4 * row))
    sums = f.box(400, 48, 110, 44, "`acc`, in\ntensor memory")
    readers = f.box(600, 48, 110, 44, "four warps'\nregisters", "threads")
    barrier = f.box(400, 140, 110, 34, "`multiplied`", "barrier")
    f.arrow(core.right(), sums.left())
    f.arrow(sums.right(), readers.left(), label="`tcgen05.ld`")
    f.arrow(f.box(130, 140, 100, 34, "one thread", "threads").top(), core.bottom(0.2), signal=True)
    f.arrow(core.bottom(0.7), (297, 157), barrier.left(), label="commit", signal=True)
    f.arrow(barrier.right(), (655, 157), readers.bottom(), label="wait", signal=True)
    return f


def cluster() -> Canvas:
    """Two CTAs of a cluster have the same buffers at the same offsets. A copy goes from mine in
    rank 0 to theirs in rank 1, and its bytes are counted on the barrier of rank 1."""
    f = Canvas(166, "A rank and an offset name any byte of the cluster's shared memory.")
    parts = [("`mine`", "access"), ("`theirs`", "load"), ("`received`", "barrier")]
    held = []
    for rank, x in enumerate((40, 470)):
        f.frame(x, 8, 210, 150, f"rank {rank}, on one SM")
        held.append(
            [f.box(x + 20, 36 + 38 * row, 170, 32, *part) for row, part in enumerate(parts)]
        )
    f.arrow(held[0][0].right(), (360, 52), (360, 90), held[1][1].left(), label="the copy")
    f.arrow((360, 90), (360, 128), held[1][2].left(), label="its bytes", signal=True)
    return f


def multicast() -> Canvas:
    """One box is read from L2 once, and delivered to ranks 0 and 2 of a cluster of four, as the
    mask 0b0101 asks."""
    f = Canvas(166, "`cta_mask=0b0101`: one read, two deliveries, each counted where it lands.")
    source = f.box(290, 8, 140, 30, "a box in L2", "load heavy")
    for rank in range(4):
        x, gets = 16 + 176 * rank, 0b0101 >> rank & 1
        f.frame(x, 84, 160, 72, f"rank {rank}")
        tile = f.strip(
            (x + 8, 112),
            34,
            [
                (76, "tile", "load" if gets else "idle"),
                (68, "`loaded`", "barrier" if gets else "idle"),
            ],
        )
        if gets:
            f.arrow(source.bottom(), (360, 60), (tile.x + 66, 60), (tile.x + 66, 112))
    return f


def operand_walk() -> Canvas:
    """A swizzled operand as a stack of atoms, each eight rows of 128 bytes. One MMA reads 32 bytes
    of every row. The descriptor gives the start, and the stride from one atom to the next."""
    f = Canvas(186, "A tile of 64 halves to a row, with the 128-byte swizzle, before the XOR.")
    steps = [f"k {16 * step} to {16 * step + 15}" for step in range(4)]

    def cell(atom: int, step: int) -> Marked:
        return ("", "mma" if step == 1 else "load")

    rows = [f"rows {8 * atom} to {8 * atom + 7}" for atom in range(3)] + ["…"]
    tile = f.grid((110, 44), (4, 4), (100, 32), cell, rows=rows, columns=steps)
    f.box(210, 44, 100, 128, kind="open heavy")
    f.text(260, 92, "one MMA")
    f.text(260, 124, "reads these")
    f.arrow((210, 22), (210, 44))
    f.text(210, 12, "start", "bold")
    f.arrow((526, 44), (526, 76), label="stride: from one atom\nto the next")
    for y in (44, 76):
        f.line((tile.x + tile.width, y), (534, y), style="faint")
    return f


def descriptors() -> Canvas:
    """The bit fields of Blackwell's 64-bit shared-memory descriptor: start, leading offset, stride,
    a fixed 1 and swizzle. Below, those of the 32-bit instruction descriptor: the three types, the
    transposes, N and M."""
    f = Canvas(196, "Dashed bits stay zero here. The fields are the PTX ISA's, section 9.7.16.4.")
    f.text(15, 12, "shared-memory descriptor: one for `A`, one for `B`", "start bold")
    fields = [(0, 14, "start", "load"), (16, 14, "leading offset", ""), (32, 14, "stride", "load")]
    f.bits(42, [*fields, (46, 3, "1", ""), (61, 3, "swiz-\nzle", "access")], 64)
    f.text(15, 110, "instruction descriptor, for `kind::f16`", "start bold")
    types = [(4, 2, "`D`\ntype", "mma"), (7, 3, "`A` type", "load"), (10, 3, "`B` type", "load")]
    sizes = [(17, 6, "N / 8", "threads"), (24, 5, "M / 16", "threads")]
    f.bits(140, [*types, (15, 2, "trans-\npose", ""), *sizes], 32)
    return f


def tmem_shapes() -> Canvas:
    """Which thread receives each cell of the first 16 lanes and 8 columns of tensor memory, for the
    load shapes 32x32b, 16x128b and 16x256b. The first gives a thread a whole row. The others share
    a row among four threads."""
    f = Canvas(286, "The thread that gets each cell. Thread 5's cells are marked.")
    for place, (shape, rows) in enumerate({"32x32b": 128, "16x128b": 64, "16x256b": 64}.items()):
        where = places(tcgen05_atom_layout(shape, (rows, 8), "float32"), (rows, 8))

        def cell(row: int, column: int, where: dict = where) -> Marked:
            thread = where[row, column]["laneid"]
            return thread, "threads heavy" * (thread == 5)

        lanes = range(16) if place == 0 else ()
        f.grid((52 + 228 * place, 38), (16, 8), (24, 15), cell, f"`{shape}`", lanes, range(8))
    f.text(24, 30, "lane", "small")
    return f
