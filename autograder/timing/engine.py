"""The discrete-event loop: every warp of every CTA, in order of time. Numba compiles it.

Units serve requests first come, first served, so the end of an asynchronous operation is known
when it is issued, and barriers carry times that may lie in the future. It is one function of
closures because Numba would otherwise count references to every array on every call.
"""

import numpy as np
from numba import njit

from autograder.timing import script as s
from autograder.timing import state as u
from autograder.timing.card import Figures
from autograder.timing.script import Event, Script
from autograder.timing.state import State

SHORT_WORK = 40  # cycles; schedulers switch warps every cycle, so this much never waits for more
SLICE = 200  # long work takes turns in pieces of about this many cycles
RUN_AHEAD = 24  # a warp keeps going while it is this close to the earliest other
BACKLOG = 600  # cycles of queued requests at which a unit stops taking more
LOAD_WINDOW = 2000  # cycles over which HBM's load is averaged
HIGHEST_LOAD = 0.8  # beyond it, the queue in front of HBM as a whole takes over
SHARING_WINDOW = 800  # cycles within which SMs that ask for one line share its delivery
SHARED_RATE = 128  # bytes per cycle
# How late each line is from HBM: Gumbel quantiles, so that the latest of n averages log2(n)
_LATENESS = -(np.log(-np.log((np.arange(256) + 0.5) / 256)) + np.euler_gamma) / np.log(2)
_BIT_COUNTS = 0x4332322132212110  # of the numbers 0 to 15, a nibble each


@njit(cache=True, error_model="numpy")
def run(script: Script, state: State, card: Figures, slowdown: float) -> None:
    rows, work, starts, vectors, patterns, boxes, box_offsets, barrier_numbers = script[:8]
    warps, barriers, running, seated, free, free_of_short, busy, l1, l1_ready, lines = state[:10]
    heap_times, heap_warps, stalls, spans = state[10:14]
    boards, board_rows, unfinished, commits, groups = state[14:19]
    totals = state.totals[0]
    per_cta, ctas = script.warps, script.ctas
    per_cluster, sm_groups = per_cta * ctas, len(free) // ctas
    cluster_barrier = barriers.shape[1] - 1
    first_named = cluster_barrier - u.NAMED_BARRIERS

    # A card's schedulers favour old warps, so an SM's CTAs end one by one and a last, partial wave
    # spreads out. Here they end together, and the first SM to finish would take too many.
    last_wave = script.clusters % len(seated) * (len(seated) > sm_groups)
    quotas = np.full(sm_groups, -(-last_wave // sm_groups))

    def push(time: float, warp: int) -> None:
        at = totals.queued
        totals.queued += 1
        while at > 0 and heap_times[at - 1 >> 1] > time:
            heap_times[at], heap_warps[at] = heap_times[at - 1 >> 1], heap_warps[at - 1 >> 1]
            at = at - 1 >> 1
        heap_times[at], heap_warps[at] = time, warp

    def pop() -> None:
        totals.queued -= 1
        last, at = totals.queued, 0
        while 2 * at + 1 < last:
            child = 2 * at + 1
            child += heap_times[child + 1] < heap_times[child]
            if child >= last or heap_times[child] >= heap_times[last]:
                break
            heap_times[at], heap_warps[at] = heap_times[child], heap_warps[child]
            at = child
        heap_times[at], heap_warps[at] = heap_times[last], heap_warps[last]

    def serve(sm: int, unit: int, part: int, time: float, cycles: float) -> float:
        busy[unit] += cycles
        free[sm, unit, part] = max(free[sm, unit, part], time) + cycles
        return free[sm, unit, part]

    def note(warp: int, row: int, kind: int, start: float, end: float) -> None:
        if warp < per_cta and seated[0] == 0 and end > start and totals.spans < len(spans):
            span = spans[totals.spans]
            span.warp, span.row, span.kind, span.start, span.end = warp, row, kind, start, end
            totals.spans += 1

    def stall(warp: int, sm: int, row: int, kind: int, start: float, end: float) -> float:
        if end > start:
            counts = stalls[warp % per_cluster, rows[row, s.SITE]]
            counts[0] += end - start
            counts[1] += max(0.0, end - max(start, free[sm, u.TENSOR, 0]))
            note(warp, row, kind, start, end)
        return max(start, end)

    def touch(line: int, sectors: int, weight: int, writes: bool) -> float:
        """Bring sectors into L2, and give the bytes that this moves to or from HBM."""
        entry = lines[min(max(line, 0), script.lines)]
        if totals.filled - entry.stamp > card.l2_bytes:
            entry.valid = entry.dirty = 0
        absent = sectors & ~entry.valid
        moved = sectors & ~entry.dirty if writes else absent
        totals.filled += 32 * weight * (_BIT_COUNTS >> 4 * absent & 15)
        entry.stamp, entry.valid = totals.filled, entry.valid | sectors
        entry.dirty |= sectors * writes
        return 32.0 * weight * (_BIT_COUNTS >> 4 * moved & 15)

    def transfer(
        sm: int,
        time: float,
        size: float,
        l2_size: float,
        far: float,
        lateness: float,
        writes: bool,
        delay: float,
    ) -> float:
        """When `size` bytes have crossed between an SM and L2, `far` of them from or to HBM."""
        port, rate = (u.SM_OUT, card.sm_store_rate) if writes else (u.SM_IN, card.sm_load_rate)
        # The first bytes are on their way while the last are still being asked for.
        own = serve(sm, port, 0, time, size / rate) - min(size / rate, card.l2_latency)
        end = max(own, serve(0, u.L2, 0, time, l2_size / card.l2_rate)) + card.l2_latency + delay
        if not writes:
            totals.l2_read += size
            totals.l2_missed += far
        if far > 0:
            totals.hbm_bytes += far
            cycles = far / card.hbm_rate * (card.hbm_write_cost if writes else 1.0)
            memory = serve(0, u.HBM, 0, time, cycles)
            faded = max(0.0, 1 - max(0.0, time - totals.hbm_load_at) / LOAD_WINDOW)
            totals.hbm_load = totals.hbm_load * faded + cycles / LOAD_WINDOW
            totals.hbm_load_at = max(time, totals.hbm_load_at)
            if writes:
                return max(end, memory - 2 * BACKLOG)
            # Requests fall unevenly on banks, so they queue well before HBM as a whole is full.
            load = min(totals.hbm_load, HIGHEST_LOAD)
            memory = max(memory, time + card.hbm_queueing * load / (1 - load))
            end = max(end, memory + card.hbm_latency + card.hbm_spread * lateness)
        return end

    def settle(cta: int, number: int, time: float) -> None:
        barrier, needed = barriers[cta, number], barriers[cta, number].count
        barrier.latest = max(barrier.latest, time)
        if number == cluster_barrier:
            needed = running[cta : cta + ctas].sum()
        elif number >= first_named and needed == 0:
            needed = running[cta]
        if barrier.arrived > 0 and barrier.arrived >= needed and barrier.bytes == 0:
            barrier.phase += 1
            barrier.arrived, barrier.completed = 0, barrier.latest
            while barrier.first_waiter:
                waiter = barrier.first_waiter - 1
                barrier.first_waiter = warps[waiter].next_waiter
                push(max(warps[waiter].since, barrier.completed), waiter)

    def launch(seat: int, time: float) -> None:
        seated[seat] = totals.launched
        in_last_wave = totals.launched >= script.clusters - last_wave
        if totals.launched < script.clusters and (not in_last_wave or quotas[seat % sm_groups]):
            quotas[seat % sm_groups] -= in_last_wave
            totals.launched += 1
            begin = serve(0, u.DISPATCH, 0, time, card.cta_dispatch_cycles * ctas)
            for cta in range(seat * ctas, seat * ctas + ctas):
                running[cta] = per_cta
                for barrier in barriers[cta]:
                    barrier.count = barrier.arrived = barrier.bytes = barrier.phase = 0
                    barrier.latest = barrier.completed = 0
            for index in range(per_cluster):
                fresh = warps[seat * per_cluster + index]
                fresh.row, fresh.worked = starts[index], 0
                push(begin, seat * per_cluster + index)

    for seat in range(len(seated)):
        launch(seat, 0.0)

    # Barriers that the current event has changed: settled in one place, to keep the code small
    changed, changed_times = np.zeros((17, 2), np.int64), np.zeros(17)
    while totals.queued:
        t, w = heap_times[0], heap_warps[0]
        pop()
        warp, cta, seat = warps[w], w // per_cta, w // per_cluster
        rank, cluster, last_row = cta % ctas, seated[seat], starts[w % per_cluster + 1]
        sm = seat % sm_groups * ctas + rank
        part = (w % per_cta + seat // sm_groups * per_cta) % 4
        while True:
            r = warp.row
            if r < last_row and rows[r, s.MASK] and not vectors[~rows[r, s.MASK], cluster]:
                warp.row += 1
                continue
            if totals.queued and t > heap_times[0] + RUN_AHEAD:
                push(t, w)
                break
            if r < last_row and warp.worked == 0:
                waits, board = rows[r, s.WAITS], 0
                while waits >> board:
                    if waits >> board & 1 and boards[w, board] > t:
                        t = stall(w, sm, board_rows[w, board], u.MEMORY, t, boards[w, board])
                    board += 1
                if totals.queued and t > heap_times[0] + RUN_AHEAD:
                    continue
                longest = max(work[r, :3].max(), work[r, s.SPECIAL] * card.special_cycles)
                slices = int(longest / SLICE) + 1
                end = t + work[r, s.CHAIN] / slices
                for unit in range(4):
                    cycles = work[r, unit] / slices
                    cycles *= card.special_cycles if unit == u.SPECIAL_UNIT else slowdown
                    if cycles > 0:
                        done = serve(sm, unit, part, t, cycles)
                        if longest <= SHORT_WORK:
                            done = max(free_of_short[sm, unit, part], t) + cycles
                            free_of_short[sm, unit, part] = done
                        end = max(end, done)
                note(w, r, u.COMPUTE, t, end)
                t, warp.slices = end, (warp.slices + 1) % slices
                warp.worked = warp.slices == 0
                continue

            changes, blocked_on, blocked_in, result = 0, -1, cta, t
            kind = rows[r, s.KIND] if r < last_row else -1
            a = b = c = 0
            if kind > 0:
                a, b, c = rows[r, s.A], rows[r, s.B], rows[r, s.C]
                a = vectors[~a, cluster] if a < 0 else a
                b = vectors[~b, cluster] if b < 0 else b
                c = vectors[~c, cluster] if c < 0 else c
            address = c if kind == Event.BOX_LOAD else a
            owner = seat * ctas + (address >> 24) % ctas
            number = barrier_numbers[(address & 0x3FFFF) >> 3]
            delay = card.mbarrier_latency + card.cluster_latency * (owner != cta)

            if kind < 0:
                running[cta] -= 1
                totals.end = max(totals.end, t, unfinished[w, s.STORES_DONE])
                changed[0, 0], changed[0, 1] = cta, first_named
                changed[1, 0], changed[1, 1] = seat * ctas, cluster_barrier
                changed_times[:2], changes = t, 2
            elif warp.worked == 2:
                stall(w, sm, r, u.WAITING, warp.since, t)
            elif Event.GLOBAL_LOAD <= kind <= Event.COPY_ASYNC:
                writes, size, far, count = kind == Event.GLOBAL_STORE, 0.0, 0.0, patterns[b, 0]
                accepted, l2_size = serve(sm, u.SHARED_PORT, 0, t, patterns[b, 33]), 0.0
                result, lateness = accepted + card.l1_latency, _LATENESS[0]
                for item in patterns[b, 1 : count + 1]:
                    line, sectors = a + (item >> 4), item & 15
                    if c and not writes:
                        way = (line * 0x9E3779B1 >> 16) % l1.shape[1]
                        held = l1[sm, way] & 15 if l1[sm, way] >> 4 == line else 0
                        l1[sm, way], sectors = line << 4 | held | sectors, sectors & ~held
                        result = max(result, l1_ready[sm, way] * (held > 0))
                    if sectors:
                        far += touch(line, sectors, 1, writes)
                        lateness = max(lateness, _LATENESS[line * 0x9E3779B1 >> 24 & 255])
                        moved = _BIT_COUNTS >> 4 * sectors & 15
                        partial = card.l2_partial_line_bytes + card.l2_partial_sector_bytes * moved
                        size += 32.0 * moved
                        l2_size += partial if c and writes else 32.0 * moved
                if size:
                    arrival = transfer(sm, t, size, l2_size, far, lateness, writes, 0.0)
                    arrival = max(arrival, accepted + card.l2_latency)
                    for item in patterns[b, 1 : count + 1]:
                        entry = lines[min(max(a + (item >> 4), 0), script.lines)]
                        if not writes:
                            entry.ready = max(entry.ready, arrival * (far > 0))
                            result = max(result, arrival, entry.ready)
                            way = ((a + (item >> 4)) * 0x9E3779B1 >> 16) % l1.shape[1]
                            l1_ready[sm, way] = result
                    if writes:
                        accepted = max(accepted, arrival - card.l2_latency)
                        totals.end = max(totals.end, arrival)
                if kind == Event.COPY_ASYNC:
                    unfinished[w, s.COPIES] = max(unfinished[w, s.COPIES], result)
                t = stall(w, sm, r, u.MEMORY, t, accepted - BACKLOG)
            elif kind == Event.SHARED:
                accepted = serve(sm, u.SHARED_PORT, 0, t, a)
                result = accepted + card.shared_latency + card.cluster_latency * b
                unfinished[w, s.NEAR_ACCESSES] = max(unfinished[w, s.NEAR_ACCESSES], accepted)
                t = stall(w, sm, r, u.MEMORY, t, accepted - SHORT_WORK)
            elif kind == Event.TMEM:
                result = serve(sm, u.TMEM_PORT, part, t, a / card.tmem_rate) + card.tmem_latency
                unfinished[w, s.NEAR_ACCESSES] = result
                note(w, r, u.TMEM_ACCESS, result - card.tmem_latency - a / card.tmem_rate, result)
            elif kind == Event.MMA_SYNC:
                cycles = 4 * a / card.tensor_rate / card.mma_sync_share
                accepted = serve(sm, u.TENSOR, part, t, cycles)
                result = accepted + card.mma_sync_latency - cycles
                t = max(t, accepted - cycles)
            elif kind == Event.WGMMA:
                cycles = max(4 * a / card.tensor_rate, b / SHARED_RATE)
                done = serve(sm, u.TENSOR, part, t, cycles)
                unfinished[w, s.MMAS] = done + card.mma_latency
                note(w, r, u.MULTIPLYING, done - cycles, done)
            elif kind == Event.TCGEN05_MMA:
                cycles = max(a / card.tensor_rate, b / SHARED_RATE)
                done = serve(sm, u.TENSOR, 0, t, cycles)
                busy[u.TENSOR] += (4 * c - 1) * cycles
                unfinished[w, s.MMAS] = done + card.mma_latency
                note(w, r, u.MULTIPLYING, done - cycles, done)
            elif kind == Event.BOX_LOAD or kind == Event.BOX_STORE:
                writes, box, far, ready = kind == Event.BOX_STORE, boxes[b], 0.0, 0.0
                sectors, l2_size = (1 << (box[s.PIECE_BYTES] + 31 >> 5)) - 1, 0.0
                for offset in box_offsets[box[s.FIRST] : box[s.LAST]]:
                    at = a + offset
                    far += touch(at >> 7, sectors << (at >> 5 & 3) & 15, box[s.WEIGHT], writes)
                    entry = lines[min(max(at >> 7, 0), script.lines)]
                    together = entry.asked > t and not writes
                    entry.asked = entry.asked if together else t + SHARING_WINDOW
                    share = card.l2_shared_cost if together else 1.0
                    l2_size += box[s.PIECE_BYTES] * box[s.WEIGHT] * share
                lateness = np.log2(max(far / s.LINE_BYTES, 1.0))
                done = transfer(
                    sm, t, box[s.BYTES], l2_size, far, lateness, writes, card.tma_l2_latency
                )
                done += card.tma_issue_cycles + card.tma_latency
                if writes:
                    read = max(free[sm, u.SM_OUT, 0] + card.tma_latency, done - card.l2_latency)
                    unfinished[w, s.STORES_READ], unfinished[w, s.STORES_DONE] = read, done
                    note(w, r, u.STORING, t, done)
                else:
                    for offset in box_offsets[box[s.FIRST] : box[s.LAST]]:
                        entry = lines[min(max(a + offset >> 7, 0), script.lines)]
                        entry.ready = max(entry.ready, done * (far > 0))
                        ready = max(ready, entry.ready)
                    done = max(done, ready)
                    for other in range(ctas):
                        if box[s.RECEIVERS] >> other & 1 or not box[s.RECEIVERS] and other == rank:
                            landed, target = done, owner
                            if box[s.RECEIVERS]:
                                half = other & ~1 | owner % ctas & 1 if box[s.PAIRED] else other
                                target = seat * ctas + half
                            if other != rank:
                                cycles = box[s.BYTES] / card.sm_load_rate
                                landed = max(done, serve(sm - rank + other, u.SM_IN, 0, t, cycles))
                            barriers[target, number].bytes -= box[s.BYTES]
                            changed[changes, 0], changed[changes, 1] = target, number
                            changed_times[changes] = landed
                            changes += 1
                    note(w, r, u.LOADING, t, done)
                t += card.tma_issue_cycles
            elif kind == Event.COMMIT:
                for queue in range(a - (a == s.STORES_DONE), a + 1):
                    groups[w, queue, commits[w, queue] % u.GROUPS] = unfinished[w, queue]
                    commits[w, queue] += 1
            elif kind == Event.DRAIN:
                done = groups[w, a, (commits[w, a] - 1 - min(b, u.GROUPS - 1)) % u.GROUPS]
                t = stall(
                    w, sm, r, u.WAITING, t, unfinished[w, a] if a == s.NEAR_ACCESSES else done
                )
            elif kind == Event.INITIALISE:
                barriers[owner, number].count, barriers[owner, number].phase = b, 0
            elif Event.ARRIVE <= kind <= Event.DELIVER:
                barrier, when = barriers[owner, number], t + delay
                if kind == Event.DELIVER:
                    barrier.bytes -= b
                    when = serve(sm, u.SM_OUT, 0, t, b / card.sm_store_rate) + delay
                    when += card.l2_latency * c
                else:
                    barrier.arrived += b
                    barrier.bytes += c * (kind == Event.ARRIVE)
                    if kind == Event.ARRIVE_AFTER:
                        when = max(t + card.mbarrier_latency, unfinished[w, c])
                changed[0, 0], changed[0, 1], changed_times[0], changes = owner, number, when, 1
            elif kind == Event.WAIT:
                if barriers[cta, number].phase & 1 == b:
                    blocked_on = number
                else:
                    seen = max(t + card.mbarrier_test_cycles, barriers[cta, number].completed)
                    t = stall(w, sm, r, u.WAITING, t, seen)
            elif kind == Event.MEET:
                number = first_named + a
                barriers[cta, number].count = b
                barriers[cta, number].arrived += 1
                when = max(t, unfinished[w, s.NEAR_ACCESSES]) + card.barrier_latency
                when += card.barrier_warp_cycles * (b if b else per_cta)
                changed[0, 0], changed[0, 1], changed_times[0], changes = cta, number, when, 1
                blocked_on = number if c else -1
            elif kind == Event.CLUSTER_ARRIVE:
                barrier = barriers[seat * ctas, cluster_barrier]
                barrier.arrived += 1
                warp.cluster_phase = barrier.phase
                changed[0, 0], changed[0, 1] = seat * ctas, cluster_barrier
                changed_times[0], changes = t + card.cluster_latency, 1
            elif kind == Event.CLUSTER_WAIT:
                barrier = barriers[seat * ctas, cluster_barrier]
                if barrier.phase == warp.cluster_phase:
                    blocked_on, blocked_in = cluster_barrier, seat * ctas
                else:
                    t = stall(w, sm, r, u.WAITING, t, barrier.completed)

            if blocked_on >= 0:
                barrier = barriers[blocked_in, blocked_on]
                warp.next_waiter, barrier.first_waiter = barrier.first_waiter, w + 1
                warp.worked, warp.since = 2, t
            elif kind >= 0:
                board = rows[r, s.BOARD]
                if board >= 0 and result > boards[w, board]:
                    boards[w, board], board_rows[w, board] = result, r
                warp.row, warp.worked = r + 1, 0
            for change in range(changes):
                settle(changed[change, 0], changed[change, 1], changed_times[change])
            if kind < 0 and not running[seat * ctas : seat * ctas + ctas].any():
                launch(seat, t + card.cta_start_cycles)
            if kind < 0 or blocked_on >= 0:
                break
