import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracer.core.values import summarise


@given(st.sampled_from([2, 100, 70_000, 200_000]), st.sampled_from([0, 1e6]), st.integers(0, 99))
def test_a_summary_equals_numpys(size, centre, seed):
    array = np.random.default_rng(seed).normal(centre, 1, size + 4).astype(np.float32)
    array[:4] = [np.nan, np.inf, -np.inf, 0]
    finite, summary = array[3:].astype(np.float64), summarise(array[::-1])
    assert (summary.min, summary.max) == (finite.min(), finite.max())
    assert (summary.mean, summary.std) == pytest.approx((finite.mean(), finite.std()), rel=1e-9)
    assert (summary.nan, summary.posinf, summary.neginf, summary.zeros) == (1, 1, 1, 1)


def test_no_finite_element_gives_no_statistics():
    assert summarise(np.array([np.nan])).mean is None
    assert summarise(np.empty((0, 3))).max is None


def test_huge_numbers_have_finite_statistics():
    summary = summarise(np.array([1.0, 3.0]) * 5e307)
    assert (summary.mean, summary.std) == pytest.approx((1e308, 5e307))
