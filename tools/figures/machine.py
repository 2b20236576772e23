"""Module 1: the card, the SM, and timing them."""

from autograder.core.cards import facts
from tools.figures.canvas import Canvas


def card() -> Canvas:
    """A card is rows of identical SMs above one shared L2 cache, with HBM below that. A launch's
    CTAs wait in a queue, and each goes to an SM that has room."""
    sms = facts("B200").sms
    f = Canvas(
        226, "A launch is a queue of CTAs. Each runs, start to end, on whichever SM has room."
    )
    f.text(62, 22, "CTAs that wait", "bold")
    queue = f.grid((24, 36), (4, 3), (26, 20), lambda r, c: ("", "threads"))
    f.frame(150, 8, 560, 150, f"the chip: {sms} SMs on a B200")
    f.grid(
        (171, 34), (4, sms // 4), (14, 17), lambda r, c: ("", "threads" + " heavy" * (r + c == 0))
    )
    f.arrow(queue.right(0.1), (171, 44))
    f.text(430, 112, "each small box is one SM", "small")
    cache = f.box(171, 124, 518, 26, "L2 cache, shared by every SM", "access")
    memory = f.box(171, 186, 518, 32, "HBM: the buffers that a kernel receives")
    f.arrow(memory.top(0.45), cache.bottom(0.45))
    f.arrow(cache.bottom(0.55), memory.top(0.55))
    return f


def sm() -> Canvas:
    """An SM has four quarters. Each has a warp scheduler, a quarter of the registers, arithmetic
    units, a tensor core and a quarter of tensor memory. All share the shared memory, the L1 cache
    and the TMA engine."""
    f = Canvas(286, "One SM of a B200. A warp lives in one quarter, and only that quarter runs it.")
    f.box(10, 8, 700, 272, kind="open")
    for quarter in range(4):
        x = 18 + 173 * quarter
        f.frame(x, 16, 165, 196, f"quarter {quarter}")
        f.box(x + 6, 38, 153, 36, "warp scheduler\nup to 16 warps", "threads heavy")
        f.box(x + 6, 78, 153, 24, "16,384 registers")
        f.strip(
            (x + 6, 106), 34, [(77, "32 float\nlanes", "threads"), (76, "exp2,\nrsqrt", "threads")]
        )
        f.box(x + 6, 146, 153, 28, "tensor core", "mma")
        f.box(x + 6, 178, 153, 28, "tensor memory, 64 KiB")
    f.box(18, 222, 500, 48, "shared memory and L1 cache: 256 KiB together", "access")
    f.box(526, 222, 176, 48, "TMA, the copy engine", "load")
    return f


def latency_hiding() -> Canvas:
    """Two timelines of one scheduler. With one warp it issues briefly and then idles while the warp
    waits. With four warps, each issues while the other three wait, and the scheduler never
    idles."""
    f = Canvas(212, "A warp that waits costs nothing, as long as another one is ready.")

    def turns(warp: int) -> list[tuple[float, float, str, str]]:
        spans = [(warp + 4 * lap, 1, "issue", "threads") for lap in range(3)]
        waits = [(start + 1, min(3, 11 - start), "waits", "idle") for start, *_ in spans]
        return [*spans, *(wait for wait in waits if wait[1])]

    f.text(12, 14, "one warp: busy a quarter of the time", "start bold")
    f.rows_in_time((80, 26), 52, {"warp 0": turns(0)}, axis="")
    f.text(12, 66, "four warps: always busy", "start bold")
    f.rows_in_time((80, 78), 52, {f"warp {warp}": turns(warp) for warp in range(4)})
    return f


def occupancy() -> Canvas:
    """Three bars show how CTAs of 256 threads, 64 registers a thread and 32 KiB of shared memory
    fill an SM. Threads would allow eight, shared memory six and registers four, so four fit."""
    f = Canvas(
        160,
        "CTAs of 256 threads, with 64 registers a thread and 32 KiB of shared memory.\n"
        "The resource that runs out first decides: four fit.",
    )
    shares = {"2,048 threads": 256 / 2048, "65,536 registers": 1 / 4, "228 KiB shared": 33 / 228}
    for row, (name, share) in enumerate(shares.items()):
        y, room = 16 + 48 * row, int(1 / share)
        f.text(124, y + 16, name, "end")
        f.box(132, y, 480, 32, kind="open heavy" if room == 4 else "open")
        held = [(480 * share, f"CTA {i}", "threads") for i in range(4)]
        f.strip((132, y), 32, held + [(480 * share, "", "idle")] * (room - 4))
        f.text(620, y + 16, f"room for {room}", "start bold" if room == 4 else "start")
    return f


def stopwatch() -> Canvas:
    """The host's launch call returns before the card has started the kernel, so a host clock round
    it times only the call. Two events in the card's queue bracket the kernel itself."""
    f = Canvas(
        170, "A launch only joins a queue. Events join the same queue, so they time the card."
    )
    host = [(0, 1.2, "record", "threads"), (1.2, 1.8, "launch", "threads heavy")]
    host += [(3, 1.2, "record", "threads"), (4.2, 7.3, "synchronize: waits for the card", "idle")]
    card = [
        (0, 4.6, "earlier work, such as emptying the L2", "access"),
        (4.6, 1, "start", "barrier"),
    ]
    card += [(5.6, 4.9, "the kernel", "mma heavy"), (10.5, 1, "end", "barrier")]
    f.rows_in_time((64, 36), 56, {"host": host, "": [], "card": card})
    f.text(182, 20, "what a host clock sees", "bold")
    f.arrow((200, 58), (420, 92), signal=True)
    f.text(545, 78, "what the events see", "bold")
    return f


def speed_of_light() -> Canvas:
    """Three pairs of bars for compute and memory throughput as shares of their peaks. High memory
    means memory-bound, high compute means compute-bound, and both low means latency-bound."""
    f = Canvas(150, "Read the two throughputs first. These are sketches of the three cases.")
    cases = {
        "memory-bound": (0.15, 0.88),
        "compute-bound": (0.9, 0.25),
        "latency-bound": (0.1, 0.2),
    }
    advice = ("move fewer bytes", "do less, or use tensor cores", "put more work in flight")
    for column, (name, shares) in enumerate(cases.items()):
        x = 76 + 214 * column
        f.text(x + 95, 18, name, "bold")
        for row, (share, kind) in enumerate(zip(shares, ("threads", "access"), strict=True)):
            f.box(x, 36 + 36 * row, 190, 26, kind="idle")
            f.box(x, 36 + 36 * row, 190 * share, 26, kind=kind)
        f.text(x + 95, 120, advice[column])
    f.text(68, 49, "compute", "end")
    f.text(68, 85, "memory", "end")
    return f
