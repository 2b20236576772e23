"""Layouts as mappings, and the pictures drawn from them."""

import json

import numpy as np
import pytest
from tvm.backend.cuda.tile_primitive.tma_utils import mma_shared_layout
from tvm.tirx.layout import ComposeLayout, R, S, TCol, TileLayout, TLane, laneid, tx, warpid

from autograder.exercises import UnknownExercise
from autograder.exercises.layout.banks import hardware_swizzle, wavefronts
from autograder.exercises.layout.placement import NotALayout, Placement, place
from autograder.views.layout_explorer import layout_explorer
from autograder.views.swizzle_explorer import swizzle_explorer
from autograder.views.theme import Picture

TILE = TileLayout(S[(8, 64)])


@pytest.mark.parametrize(
    "layout",
    [
        TileLayout(S[(4, 2, 64) : (3, 500, 7)] + 11),
        TileLayout(S[(8, 4, 2, 8) : (4 @ laneid, 1 @ laneid, 1 @ warpid, 1)] + 2 @ warpid),
        TileLayout(S[(4, 16, 8) : (32 @ TLane, 1 @ TLane, 1 @ TCol)] + 64 @ TCol),
        ComposeLayout(2, 2, 4, TileLayout(S[(8, 64) : (72, 1)] + 8)),
        ComposeLayout(1, 2, 3, TILE, swizzle_inner=False),
        mma_shared_layout("float16", 2, (8, 64)),
    ],
    ids=["strided", "threads", "tmem", "swizzled", "mirrored", "atoms"],
)
def test_places_agree_with_tvm(layout):
    expected = [
        (place(**{str(axis): int(value) for axis, value in layout.apply(number).items()}),)
        for number in range(512)
    ]
    assert list(Placement.of(layout, (8, 64)).places) == expected


def test_replicas_survive_json():
    placement = Placement.of(TileLayout(S[2 : 1 @ laneid] + R[2 : 3 @ warpid]), (2,))
    assert set(placement.places[1]) == {place(laneid=1), place(laneid=1, warpid=3)}
    assert Placement.from_json(json.loads(json.dumps(placement.to_json()))) == placement


def test_a_thread_has_one_place_however_it_is_named():
    by_warp = Placement.of(TileLayout(S[(2, 32) : (1 @ warpid, 1 @ laneid)]), (64,))
    assert Placement.of(TileLayout(S[64 : 1 @ tx]), (64,)) == by_warp
    assert Placement.of(TileLayout(S[64 : 1 @ laneid]), (64,)) != by_warp


@pytest.mark.parametrize(
    ("layout", "shape", "says"),
    [
        (None, (8,), "got NoneType"),
        (S[8], (8,), "goes inside `TileLayout"),
        (TileLayout(S[(16 / 2,) : (1,)]), (8,), "divide with `//`"),
        (TILE, (8, 8), "multiply to 512"),
        (TileLayout(S[8] + R[10**9 : 8]), (8,), "over the limit"),
    ],
    ids=["nothing", "bare", "float", "wrong size", "huge"],
)
def test_what_is_not_a_layout_is_refused_with_a_reason(layout, shape, says):
    with pytest.raises(NotALayout, match=says):
        Placement.of(layout, shape)
    assert isinstance(layout_explorer(layout, shape), Picture)


@pytest.mark.parametrize(("span", "passes"), [(32, 4), (64, 2), (128, 1)])
def test_a_narrow_swizzle_removes_part_of_a_conflict(span, passes):
    assert wavefronts(hardware_swizzle(np.arange(8) * 128, span), 16) == passes


def test_lanes_that_read_one_word_do_not_conflict():
    assert wavefronts(np.zeros(32, int), 4) == 1


def test_the_explorer_shows_elements_that_share_a_place():
    (scene,) = layout_explorer(TileLayout(S[(2, 4) : (0, 1)]), (2, 4)).scenes
    assert [cell[0] for cell in scene["grids"][1]["cells"]] == ["×2"] * 4
    assert "shares that place with [1, 0]" in scene["choices"][0]["text"]


def test_the_swizzle_explorer_refuses_pieces_that_a_lane_cannot_read():
    assert "row 1 is not 16 aligned" in repr(
        swizzle_explorer(TileLayout(S[(8, 64) : (65, 1)]), (8, 64))
    )
    assert "no axis but" in repr(swizzle_explorer(TileLayout(S[32 : 1 @ laneid]), (4, 8)))


def test_a_mistyped_exercise_is_named():
    with pytest.raises(UnknownExercise, match="layout.tiles"):
        layout_explorer("layout.tile")
