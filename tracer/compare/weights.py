"""Finding the numbers of one run's weights among the other's."""

import numpy as np

from ..core.step import Step
from ..core.values import Array, numpy_dtype
from ..read.rounding import rounding
from .measure import read, workable


def _rounded(step: Step, other: Step) -> Array:
    coarser = max(step.dtype, other.dtype, key=rounding)
    return workable(np.asarray(step.value).astype(numpy_dtype(coarser), copy=False)).reshape(-1)


def is_foreign(weight: Step, others: list[Step]) -> bool:
    """Return whether some of a weight's numbers are in none of the others, whole or as a part of a fused one."""
    values = read(weight).reshape(-1)
    missing = (values != 0) & (values != 1)  # an absent bias or gain
    for other in sorted(others, key=lambda step: step.size):
        small, large = sorted((weight, other), key=lambda step: step.size)
        if missing.any() and other.stored is not None and small.size and large.size % small.size == 0:
            probes, cells = _rounded(small, large)[:: max(small.size // 8, 1)], _rounded(large, small)
            if np.mean([probe in cells for probe in probes]) > 0.5:
                missing &= ~np.isin(_rounded(weight, other), _rounded(other, weight))
    return bool(missing.any())
