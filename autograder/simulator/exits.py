"""What must be over before a CTA ends, since its shared memory ends with it."""

from autograder.isa import copies, matrix, synchronisation
from autograder.simulator import wording
from autograder.simulator.machine import Cluster, Cta, Queue
from autograder.simulator.order import Event


def _report(event: Event, rule: str, headline: str, advice: str) -> None:
    error = wording.at("race", event.warp, event.instruction, f"Race: {headline}", advice)
    event.warp.machine.verdicts.disorder(error, [event.warp], rule)


def _report_store(store: Event, queue: Queue) -> None:
    """Kernels in use pace their stores with waits, and leave the last ones to finish alone."""
    headline = "Race: the CTA can exit before this store has read its shared memory."
    advice = "Its thread must run cp.async.bulk.commit_group and then wait_group before it ends."
    error = wording.at("race", store.warp, store.instruction, headline, advice)
    machine = store.warp.machine
    common = store.time <= queue.committed and machine.outline.of(*copies.WAIT_FOR_STORES)
    (machine.verdicts.note if common else machine.verdicts.hazard)(error, "store-at-exit")


def _is_awaited(event: Event, cta: Cta) -> bool:
    return any(warp.is_after(event) for warp in cta.warps)


def _ends_with_peer(cta: Cta, event: Event) -> bool:
    """A pair that frees tensor memory together ends together. Kernels in use rely on that."""
    return event.warp.cta.rank == cta.rank ^ 1 and bool(cta.paired[matrix.TMEM_FREE[0]])


def check(cluster: Cluster) -> None:
    for warp in cluster.warps:
        for queue in warp.queues.values():
            if queue.last_read and not _is_awaited(queue.last_read, warp.cta):
                _report_store(queue.last_read, queue)
    for (cta, _), event in cluster.remote_accesses.items():
        if _is_awaited(event, cta):
            continue
        headline = f"CTA {cta.number} can exit while its shared memory is still in use."
        advice = "End the kernel with T.cuda.cluster_sync(), or have that CTA wait for this access."
        if event.instruction.record in (*synchronisation.MBARRIER_ARRIVE, *matrix.TENSOR_COMMIT):
            name = cluster.machine.outline.barrier_of(event.instruction)
            name = f"`{name}`" if name else "an mbarrier"
            headline = f"this arrives on {name} of CTA {cta.number}, which may have exited."
            advice = (
                "Before it ends, that CTA must wait for the last arrivals on each slot. Or end the "
                "kernel with T.cuda.cluster_sync()."
            )
            if _ends_with_peer(cta, event):
                error = wording.at(
                    "race", event.warp, event.instruction, f"Race: {headline}", advice
                )
                cluster.machine.verdicts.note(error, "pair-exit")
                continue
        _report(event, "remote-exit", headline, advice)
    # A read of what had not landed yet says more than this would.
    for cta in () if cluster.machine.verdicts.has_suspicions else cluster.ctas:
        for barrier in cta.mbarriers.values():
            if barrier.last_copy and not _is_awaited(barrier.last_copy, cta):
                headline = "the CTA can exit before this copy has landed in its shared memory."
                advice = f"Nobody waits for it on {barrier.name}. Is it one copy too many?"
                _report(barrier.last_copy, "load-at-exit", headline, advice)
