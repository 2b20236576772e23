"""The lesson "Strides, tiles and named axes"."""

from random import Random

from autograder.exercises.layout.mappings import Rule
from autograder.exercises.layout.placement import Place, Placement, place
from autograder.exercises.spec import Shape, ValueExercise


def _token_major(case: Shape, head: int, token: int, d: int) -> list[Place]:
    return [place(m=(token * case["heads"] + head) * case["dim"] + d)]


def _still_row_major(placement: Placement, case: Shape) -> str | None:
    if any(copies != (place(m=number),) for number, copies in enumerate(placement.places)):
        return None
    return (
        "Your layout is plain row-major order. The extents only split the index: it is the "
        "strides that change the order in memory."
    )


def _in_tiles(case: Shape, row: int, column: int) -> list[Place]:
    height, width = case["height"], case["width"]
    tile = row // height * (case["columns"] // width) + column // width
    return [place(m=(tile * height + row % height) * width + column % width)]


def _draw_tiles(random: Random) -> Shape:
    height, width = random.randint(2, 8), random.randint(2, 8)
    rows, columns = height * random.randint(2, 4), width * random.randint(2, 4)
    return {"rows": rows, "columns": columns, "height": height, "width": width}


def _in_vectors(case: Shape, row: int, column: int) -> list[Place]:
    vector, within = divmod(row * case["columns"] + column, 4)
    return [place(tx=vector % 128, m=vector // 128 * 4 + within)]


def _draw_vectors(random: Random) -> Shape:
    columns = random.choice((32, 64, 128))
    return {"rows": random.randint(1, 4) * 512 // columns, "columns": columns}


def _in_row_of_warps(case: Shape, i: int) -> list[Place]:
    first = case["first_warp"] + i // 32 * case["across"]
    return [place(warpid=first + column, laneid=i % 32) for column in range(case["across"])]


def _wrong_copies(placement: Placement, case: Shape) -> str | None:
    if (copies := len(placement.places[0])) != case["across"]:
        return f"Each bias needs {case['across']} copies, and has {copies}. `R[...]` makes copies."
    if min(dict(where).get("warpid", 0) for where in placement.places[0]) != case["first_warp"]:
        return "The grid begins at `first_warp`, which takes an offset on `warpid`."
    return None


_HEADS = Rule(lambda c: (c["heads"], c["tokens"], c["dim"]), _token_major, _still_row_major)
_TILES = Rule(lambda c: (c["rows"], c["columns"]), _in_tiles, _still_row_major)
_VECTORS = Rule(lambda c: (c["rows"], c["columns"]), _in_vectors)
_BIASES = Rule(lambda c: (32 * c["down"],), _in_row_of_warps, _wrong_copies)

EXERCISES = [
    ValueExercise(
        id="layout.strides",
        title="Shapes and strides",
        domain="heads, tokens and dim from 1 to 16",
        cases=[
            {"heads": 2, "tokens": 3, "dim": 4},
            {"heads": 1, "tokens": 7, "dim": 8},
            {"heads": 8, "tokens": 5, "dim": 16},
        ],
        draw=lambda random: {name: random.randint(2, 16) for name in ("heads", "tokens", "dim")},
        observe=_HEADS.observe,
        fault=_HEADS.fault,
        result_points=2,
    ),
    ValueExercise(
        id="layout.tiles",
        title="Tiling with TileLayout",
        domain="tiles that divide a matrix of at most 32 x 32",
        cases=[
            {"rows": 4, "columns": 12, "height": 2, "width": 4},
            {"rows": 8, "columns": 8, "height": 8, "width": 2},
            {"rows": 15, "columns": 32, "height": 3, "width": 8},
        ],
        draw=_draw_tiles,
        observe=_TILES.observe,
        fault=_TILES.fault,
        result_points=3,
    ),
    ValueExercise(
        id="layout.named_axes",
        title="Named axes",
        domain="32, 64 or 128 columns, and 512, 1,024, 1,536 or 2,048 elements",
        cases=[
            {"rows": 32, "columns": 32},
            {"rows": 4, "columns": 128},
            {"rows": 24, "columns": 64},
        ],
        draw=_draw_vectors,
        observe=_VECTORS.observe,
        fault=_VECTORS.fault,
        result_points=3,
    ),
    ValueExercise(
        id="layout.replicas",
        title="Replicas and offsets",
        domain="down and across from 1 to 4, first_warp from 0 to 4",
        cases=[
            {"down": 2, "across": 3, "first_warp": 1},
            {"down": 4, "across": 1, "first_warp": 0},
            {"down": 3, "across": 4, "first_warp": 4},
        ],
        draw=lambda random: {
            "down": random.randint(1, 4),
            "across": random.randint(1, 4),
            "first_warp": random.randint(0, 4),
        },
        observe=_BIASES.observe,
        fault=_BIASES.fault,
        result_points=3,
    ),
]
