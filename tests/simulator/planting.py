"""Plants one synchronisation fault at a time in a lowered kernel, wherever one can go."""

import copy
from dataclasses import dataclass

from autograder.compiler.program import Branch, Instruction, Loop, Op, Value, Write, walk
from autograder.core.findings import Location
from autograder.isa import copies, matrix, synchronisation
from autograder.simulator.outline import Outline

WAITS = synchronisation.MBARRIER_WAIT
SIGNALS = (*synchronisation.MBARRIER_ARRIVE, *matrix.TENSOR_COMMIT)
# What else can be left out, with words that advice on it must have
CURES = {
    synchronisation.WARP_SYNC: "warp_sync",
    synchronisation.CLUSTER_ARRIVE + synchronisation.CLUSTER_WAIT: "cluster_sync",
    synchronisation.PROXY_FENCE: "fence.proxy.async",
    synchronisation.INIT_FENCE: "fence.mbarrier_init",
    copies.COMMIT_STORES + copies.COMMIT_COPIES + matrix.WGMMA_COMMIT: "commit",
    copies.WAIT_FOR_STORES + copies.WAIT_FOR_COPIES + matrix.WGMMA_WAIT: "wait",
    matrix.WGMMA_FENCE: "wgmma.fence",
    matrix.TMEM_WAIT: "tcgen05.wait",
}


@dataclass
class Planted:
    name: str
    program: object
    line: Location
    words: str  # the barrier that was touched, or the instruction that is missing

    def is_named_by(self, finding):
        """The rows of a deadlock list every wait, so only its first row and its prose count."""
        prose = [line for line in finding.message.splitlines() if not line.startswith(" ")]
        return self.line in finding.locations[:1] or self.words in " ".join(prose)


def _blocks(block):
    yield block
    for statement in walk(block):
        if isinstance(statement, Branch):
            yield from (statement.then, statement.otherwise)
        elif isinstance(statement, Loop):
            yield from (statement.head, statement.body)


def _words(op, barrier):
    if op.record in synchronisation.BARRIER_SYNC:
        return "warpgroup_sync" if "b" in op.operands else "cta_sync"
    if op.record in (*WAITS, *SIGNALS, *synchronisation.MBARRIER_INIT):
        return barrier and f"`{barrier}`"
    return next((words for records, words in CURES.items() if op.record in records), "")


def _drop(op, fresh):
    return []


def _flip(op, fresh):
    flipped = Op(fresh(), "xor", ("int32",) * 3, (op.operands["phase"], fresh(1)))
    op.operands["phase"] = flipped.out
    return [flipped, op]


def _one_more(op, fresh):
    op.operands["count"] = fresh(op.operands["count"].constant + 1)
    return [op]


def _other_start(write, fresh):
    return [Write(write.register, fresh(write.value.constant ^ 1), write.location)]


def _edited(program, chosen, edit):
    places = {i for i, statement in enumerate(walk(program.body)) if statement in chosen}
    program, numbers = copy.deepcopy(program), iter(range(10**7, 10**8))
    chosen = {statement for i, statement in enumerate(walk(program.body)) if i in places}

    def fresh(constant=None):
        return Value(next(numbers), constant)

    for block in list(_blocks(program.body)):
        block[:] = [new for old in block for new in (edit(old, fresh) if old in chosen else [old])]
    return program


def plantings(program):
    """Each edit takes all that one source line does to one barrier."""
    outline, lines, starts = Outline(program), {}, {}
    for op in walk(program.body):
        if isinstance(op, Instruction) and (words := _words(op, outline.barrier_of(op))):
            role = next((r for r in (WAITS, synchronisation.MBARRIER_INIT) if op.record in r), ())
            lines.setdefault((op.location, words, role), []).append(op)
    for (line, words, role), ops in lines.items():
        edits = {"left out": _drop}
        if role is WAITS:
            edits["flipped"] = _flip
            start = outline.cursor(ops[0])
            if start and start.value.constant in (0, 1):
                starts.setdefault(start, words)
        elif role:
            edits["one more"] = _one_more
        for name, edit in edits.items():
            name = f"line {line.line}, {words} {name}: {line.text}"
            yield Planted(name, _edited(program, ops, edit), line, words)
    for start, words in starts.items():
        name = f"line {start.location.line}, the cursor of {words} starts in the other phase"
        yield Planted(name, _edited(program, [start], _other_start), start.location, words)
