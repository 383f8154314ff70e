"""A table of sines and cosines by position, read from its numbers: most are made in __init__, where no trace looks."""

from typing import NamedTuple

import numpy as np

from ..core.values import Array

_ROWS = 32  # a rate is read from one row, and its error grows with each further one
_CLOSE = 0.02


class Sinusoids(NamedTuple):
    """The rates, in radians for each position, of the sine columns and of the cosine columns that go with them."""

    sines: Array
    cosines: Array
    are_paired: bool


def read_sinusoids(table: Array) -> Sinusoids | None:
    """Return the rates of a table of shape (position, feature), or None if it is no such table from position 0."""
    table = table[:_ROWS].astype(np.float64)
    if len(table) < 3 or table.shape[1] < 4 or not (scale := table[0].max()) > 0:
        return None
    sines, cosines = (table[:, abs(table[0] / scale - start) < 1e-6] / scale for start in (0, 1))
    if sines.shape != cosines.shape or 2 * sines.size != table.size:
        return None
    positions = np.arange(len(table))[:, None]

    def fit(rates: Array, others: Array) -> bool:
        waves = [np.sin(positions * rates), np.cos(positions * others)]
        return np.allclose(waves, [sines, cosines], rtol=0, atol=_CLOSE)

    rates = np.arctan2(sines[1], cosines[1])
    if fit(rates, rates):
        return Sinusoids(rates, rates, True)
    rates, others = np.arcsin(sines[1].clip(-1, 1)), np.arccos(cosines[1].clip(-1, 1))
    return (
        Sinusoids(rates, others, bool(abs(np.sort(rates) - np.sort(others)).max() < 1e-3))
        if fit(rates, others)
        else None
    )
