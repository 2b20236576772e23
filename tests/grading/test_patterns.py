import numpy as np
import pytest

from autograder.exercises.spec import Tolerance
from autograder.grading.patterns import Output, pattern, tile_map

RIGHT = np.random.default_rng(0).normal(size=(128, 128))
ROW, COLUMN = np.indices(RIGHT.shape)
CORNER = (ROW >= 64) & (COLUMN >= 96)


def output(got, unwritten=False):
    return Output("D", got, RIGHT, np.broadcast_to(unwritten, got.shape), Tolerance(1e-4))


def tiles_turned(*axes):
    return RIGHT.reshape(4, 32, 4, 32).transpose(axes).reshape(128, 128)


@pytest.mark.parametrize(
    ("got", "words"),
    [
        (RIGHT.T, "expected one transposed"),
        (tiles_turned(0, 3, 2, 1), "Each 32 x 32 tile is in its place, but transposed"),
        (tiles_turned(2, 1, 0, 3), "their places are transposed"),
        (RIGHT[ROW, COLUMN ^ (ROW % 8 * 8)], "swizzle mismatch"),
        (np.where(ROW % 8, RIGHT + 5, RIGHT), "Every eighth row is right"),
        (RIGHT[:, ::-1], "Each row holds the right values"),
        (RIGHT[::-1], "Each column holds the right values"),
        (np.where(CORNER, np.nan, RIGHT), "NaN or infinite, within rows 64 to 127"),
        (np.where(CORNER, 0, RIGHT), "is zero"),
        (RIGHT / 2, "0.5 times"),
        (RIGHT + 0.01, "They are close"),
        (np.where(CORNER, 7, RIGHT), "rows 64 to 127 and columns 96 to 127"),
    ],
)
def test_pattern_is_named(got, words):
    assert words in pattern(output(got))


def test_noise_has_no_pattern():
    assert pattern(output(np.random.default_rng(1).normal(size=RIGHT.shape))) is None


def test_small_errors_that_sorting_would_hide_are_no_permutation():
    values = np.random.default_rng(2).uniform(-1, 1, RIGHT.shape)
    got = np.where((ROW == 5) & (abs(values) < 0.5), values + 0.02, values)
    wrong = Output("D", got, values, np.zeros_like(CORNER), Tolerance(4e-3))
    assert wrong.matches(np.sort(got, axis=None), np.sort(values, axis=None))
    assert "permuted" not in pattern(wrong)


def test_tiles_never_written_are_named_and_mapped():
    partial = output(np.where(CORNER, np.nan, RIGHT), CORNER)
    assert "2,048 of them were never written" in pattern(partial)
    tiles = tile_map(partial)
    assert (tiles.height, tiles.width) == (4, 4)
    assert tiles.rows == ["." * 32] * 16 + ["." * 24 + "u" * 8] * 16
