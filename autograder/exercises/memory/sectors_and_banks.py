"""The exercises of "Sectors and banks"."""

import numpy as np
import torch

from autograder.exercises.memory.evidence import SECTOR_BYTES, conflicted, through_shared
from autograder.exercises.memory.predictions import Numbers, judged_by, observe
from autograder.exercises.spec import (
    KernelExercise,
    Shape,
    Technique,
    Tensors,
    Tolerance,
    ValueExercise,
    all_of,
)
from autograder.exercises.traces import (
    steps,
    used,
)
from autograder.timing.results import Estimate

LANES = torch.arange(32)
TABLE_WORDS = 1024


def _map_extents(shape: Shape) -> tuple[int, ...]:
    return shape["ctas"], shape["warpgroups"], 4, 32


def _map_oracle(tensors: Tensors, shape: Shape, rows: slice) -> Tensors:
    digits = np.indices(_map_extents(shape), dtype=np.int32).reshape(4, -1).T
    return {"Map": torch.from_numpy(digits)[rows]}


def _diagnose_map(tensors: Tensors, shape: Shape) -> str | None:
    if (tensors["Map"][:, 2] > 3).any():
        return "Column 2 is the warp within its warpgroup, so it runs from 0 to 3."
    return None


def _not_own_rows(estimate: Estimate, shape: Shape) -> str | None:
    launch, threads = estimate.launch, shape["warpgroups"] * 128
    if launch and (launch.ctas, launch.threads) != (shape["ctas"], threads):
        return (
            f"The launch has {launch.ctas} CTAs of {launch.threads} threads, where the task asks "
            f"for {shape['ctas']} of {threads}."
        )
    for step in steps(estimate, "st.global"):
        if step.offsets is not None:
            own = step.cta * threads + step.warp * 32 + np.arange(32)
            if ((step.offsets >= 0) & (step.offsets // 16 != own)).any():
                return f"Warp {step.warp} fills rows that belong to other threads."
    return None


THREAD_MAP = KernelExercise(
    id="memory.thread_map",
    title="A map of the threads",
    domain="any number of CTAs, of 1 to 8 warpgroups each",
    cases=[{"ctas": 1, "warpgroups": 1}, {"ctas": 3, "warpgroups": 2}],
    draw=lambda random: {"ctas": random.randint(2, 5), "warpgroups": random.randint(1, 8)},
    arguments=lambda shape, generator: {
        "Map": torch.empty(int(np.prod(_map_extents(shape))), 4, dtype=torch.int32)
    },
    outputs=("Map",),
    oracle=_map_oracle,
    diagnose=_diagnose_map,
    timed={"ctas": 148, "warpgroups": 3},
    result_points=3,
    techniques=[Technique("each thread fills its own row", 1, _not_own_rows)],
)


def _sectors(stride: int, offset: int, itemsize: int) -> Numbers:
    return (len(((offset + LANES * stride) * itemsize // SECTOR_BYTES).unique()),)


def _sector_advice(got: Numbers, shape: Shape) -> str:
    if got[0] > 32:
        return "Sectors that lie between the lanes are not fetched: each lane touches only one."
    if got == _sectors(shape["stride"], 0, shape["itemsize"]):
        return "That is the count for an offset of 0. An offset can spill into one more sector."
    return "Find each lane's address in bytes, then count the different values of address // 32."


COUNT_SECTORS = ValueExercise(
    id="memory.count_sectors",
    title="Predict the sectors",
    domain="any stride and offset from 0 up; elements of 1, 2, 4, 8 or 16 bytes",
    cases=[
        {"stride": stride, "offset": offset, "itemsize": itemsize}
        for stride, offset, itemsize in [(1, 0, 4), (1, 1, 4), (3, 9, 2), (20, 0, 4), (0, 3, 16)]
    ],
    draw=lambda random: {
        "stride": random.randint(1, 7),
        "offset": random.randint(1, 40),
        "itemsize": random.choice([1, 2, 4, 8, 16]),
    },
    observe=observe,
    fault=judged_by(("number of sectors",), _sectors, _sector_advice),
    result_points=3,
)


def _strided_arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    length = shape["offset"] + shape["n"] * shape["stride"]
    return {"A": torch.rand(length, generator=generator), "B": torch.empty(shape["n"])}


def _diagnose_stride(tensors: Tensors, shape: Shape) -> str | None:
    if shape["offset"] and tensors["B"][0] == tensors["A"][0]:
        return "B[0] holds A[0]: the offset is missing."
    return None


def _other_sectors(estimate: Estimate, shape: Shape) -> str | None:
    (predicted,) = _sectors(shape["stride"], shape["offset"], 4)
    for action, wanted in (("load", predicted), ("store", 4)):
        each = estimate.counters[f"global_{action}_sectors"] / (shape["n"] / 32)
        if abs(each - wanted) > 0.05:
            return (
                f"With a stride of {shape['stride']}, the {action}s touch {each:.3g} sectors for "
                f"every 32 elements, where the prediction is {wanted}. Neighbouring lanes should "
                "produce neighbouring elements of B."
            )
    return None


STRIDED_COPY = KernelExercise(
    id="memory.strided_copy",
    title="A coalescing probe",
    domain="n is a multiple of 256; any stride from 1 and any offset from 0",
    cases=[{"n": 256, "stride": 3, "offset": 5}, {"n": 768, "stride": 8, "offset": 0}],
    draw=lambda random: {
        "n": 256 * random.randint(2, 4),
        "stride": random.randint(1, 33),
        "offset": random.randint(1, 40),
    },
    arguments=_strided_arguments,
    outputs=("B",),
    oracle=lambda tensors, shape, rows: {
        "B": tensors["A"][shape["offset"] :: shape["stride"]][rows]
    },
    diagnose=_diagnose_stride,
    timed={"n": 2**18, "stride": 3, "offset": 5},
    reads_all_inputs=False,
    result_points=2,
    techniques=[Technique("the predicted sectors", 2, _other_sectors)],
)


def _table_arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    return {
        "A": torch.randint(1000, (TABLE_WORDS,), generator=generator, dtype=torch.int32),
        "Sums": torch.empty(shape["ctas"], 256, dtype=torch.int32),
    }


def _walked(table: torch.Tensor, starts: torch.Tensor, turns: int) -> torch.Tensor:
    return table[(starts[:, None] + 33 * torch.arange(turns)) % TABLE_WORDS].sum(1).int()


def _table_oracle(tensors: Tensors, shape: Shape, rows: slice) -> Tensors:
    starts = LANES % shape["ways"] * 32 + LANES // shape["ways"]
    sums = _walked(tensors["A"], starts, shape["turns"])
    return {"Sums": sums.repeat(shape["ctas"], 8)[rows]}


def _diagnose_table(tensors: Tensors, shape: Shape) -> str | None:
    ways = shape["ways"]
    slips = {
        "Bank and row are swapped: the group picks the bank": LANES // ways * 32 + LANES % ways,
        "A group's lanes share one word, which is no conflict: give each a row": LANES // ways,
        "A plain stride of `ways` only works for powers of two": LANES * ways,
    }
    for cause, starts in slips.items():
        if torch.equal(tensors["Sums"][0, :32], _walked(tensors["A"], starts, shape["turns"])):
            return f"{cause}. Row r of bank b is word 32 * r + b."
    return None


def _other_conflict(estimate: Estimate, shape: Shape) -> str | None:
    loads = used(estimate, "ld.shared")
    if not loads:
        return "The kernel never loads from shared memory: read `table`, not `A`."
    ways = sum(usage.wavefronts for usage in loads) / sum(usage.count for usage in loads)
    if round(ways) != shape["ways"]:
        return f"With ways={shape['ways']}, a load takes {ways:.3g} wavefronts."
    return through_shared("A")(estimate, shape)


BANK_CONFLICT = KernelExercise(
    id="memory.bank_conflict",
    title="Build a bank conflict",
    domain="ways from 1 to 32; any number of turns and of CTAs",
    cases=[{"ways": 4, "turns": 4, "ctas": 1}, {"ways": 31, "turns": 9, "ctas": 2}],
    draw=lambda random: {"ways": random.randint(1, 32), "turns": random.randint(2, 40), "ctas": 1},
    arguments=_table_arguments,
    outputs=("Sums",),
    oracle=_table_oracle,
    diagnose=_diagnose_table,
    timed={"ways": 6, "turns": 32, "ctas": 148},
    result_points=3,
    techniques=[Technique("a conflict of the degree asked for", 2, _other_conflict)],
)


def _polynomial_arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    return {
        "C": torch.randn(shape["terms"], generator=generator),
        "X": torch.rand(shape["n"], generator=generator) * 2 - 1,
        "Y": torch.empty(shape["n"]),
    }


def _polynomial_oracle(tensors: Tensors, shape: Shape, rows: slice) -> Tensors:
    values = np.polyval(tensors["C"].double().numpy(), tensors["X"][rows].double().numpy())
    return {"Y": torch.from_numpy(values).float()}


def _no_broadcast(estimate: Estimate, shape: Shape) -> str | None:
    for step in steps(estimate, "ld.shared"):
        if step.offsets is not None:
            active = step.offsets[step.offsets >= 0]
            if len(active) > 1 and (active == active[0]).all():
                return all_of(conflicted, through_shared("C"))(estimate, shape)
    return "No load from shared memory gives one word to a whole warp. Read the coefficients there."


BROADCAST = KernelExercise(
    id="memory.broadcast",
    title="A broadcast",
    domain="n is a multiple of 256; 1 to 256 terms",
    cases=[{"n": 256, "terms": 5}, {"n": 512, "terms": 40}],
    draw=lambda random: {"n": 256 * random.randint(1, 3), "terms": random.randint(1, 256)},
    arguments=_polynomial_arguments,
    outputs=("Y",),
    oracle=_polynomial_oracle,
    tolerance=lambda shape: Tolerance(absolute=1e-4, relative=1e-4),
    timed={"n": 2**18, "terms": 16},
    result_points=3,
    techniques=[Technique("coefficients broadcast from shared memory", 2, _no_broadcast)],
)

EXERCISES = [THREAD_MAP, COUNT_SECTORS, STRIDED_COPY, BANK_CONFLICT, BROADCAST]
