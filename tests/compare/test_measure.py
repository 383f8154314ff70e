import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracer.compare.layout import layouts
from tracer.compare.measure import Tolerance, magnitudes, nearest_layout


@given(st.lists(st.integers(1, 4), min_size=2, max_size=5), st.data())
def test_any_order_of_axes_with_neighbours_folded_is_undone(shape, data):
    x = np.random.default_rng(0).normal(size=shape)
    moved = x.transpose(data.draw(st.permutations(range(len(shape)))))
    y = moved.reshape(*moved.shape[: data.draw(st.integers(0, len(shape) - 1))], -1)
    assert np.array_equal(nearest_layout(x, y)(y), x)
    assert np.array_equal(nearest_layout(y, x)(x), y)


def test_a_reshape_across_axes_is_no_layout():
    assert layouts((2, 6), (3, 4)) == ()


@given(st.integers(1, 150_000), st.sampled_from([0.0, 0.1, 1.0]), st.sampled_from([0.0, 0.5]))
def test_set_tolerances_follow_their_formula(size, rtol, atol):
    a, b = np.random.default_rng(size).normal(size=(2, size))
    apart = np.abs(a - b) > atol + rtol * np.maximum(np.abs(a), np.abs(b))
    gap = Tolerance(rtol, atol).gap(a, b)
    assert gap.cells == apart.sum()
    assert gap.largest == np.abs(a - b)[apart if apart.any() else ...].max() == abs(a[gap.at] - b[gap.at])


def test_values_that_are_not_finite_equal_only_themselves():
    a = np.array([np.nan, np.inf, -np.inf, 1.0, np.nan, np.inf], np.float32)
    b = np.array([np.nan, np.inf, -np.inf, 1.0, 0.0, 3e38], np.float32)
    assert [Tolerance(*bounds).gap(a, b).cells for bounds in ((None, None), (0, 0), (1, 1))] == [2, 2, 2]


def test_a_masks_fill_does_not_widen_the_tolerance():
    assert Tolerance().gap(np.float32([-1e9, 1.0]), np.float32([-1e9, 1.001])).cells == 1


def test_whole_numbers_are_exact():
    assert Tolerance().gap(np.array([2**60]), np.array([2**60 + 1])).cells == 1


@pytest.mark.parametrize(
    ("dtype", "scale"), [("float64", 1e307), ("float64", 1e-300), ("float32", 1e37), ("float32", 1e-30)]
)
def test_the_size_of_the_numbers_does_not_change_the_verdict(dtype, scale):
    a, b = (np.array(values, dtype) * scale for values in ([3, 4, 0], [3, 1, 0]))
    gap = Tolerance().gap(a, b)
    assert (gap.cells, gap.at, gap.relative) == (1, (1,), pytest.approx(3 / 5))
    assert np.divide(magnitudes(a), scale) == pytest.approx([7 / 3, 5 / 3**0.5])
