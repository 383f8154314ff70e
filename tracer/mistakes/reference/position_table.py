"""`position`: how a table of sines and cosines departs from the paper's.

A table is made in __init__, where no trace sees it, so this reads its numbers.
"""

from collections.abc import Iterator

import numpy as np

from ...core.values import Array
from ..finding import Phrase


def table_fault(added: Array) -> Phrase | None:
    """Return what is wrong with a table of shape (position, feature), or None if it is right."""
    (_, right), *wrong = _tables(*added.shape)
    cells = np.argwhere(~np.isclose(added, right, atol=1e-3))
    if not len(cells):
        return None
    position, feature = at = tuple(cells[0])
    cell = Phrase("learn.table.cell", position=position, feature=feature, found=added[at], wanted=right[at])
    kind = next((kind for kind, table in wrong if np.allclose(added[:, 2:], table[:, 2:], atol=2e-3)), None)
    return Phrase(f"learn.table.{kind}", cell=cell) if kind else cell


def _tables(length: int, width: int) -> Iterator[tuple[str, Array]]:
    """Yield the right table, then the usual wrong ones."""
    position, feature = np.ogrid[:length, :width]
    pair = feature // 2

    def table(at: Array, exponent: Array, is_sine: Array) -> Array:
        angles = at / 10000.0 ** (exponent / width)
        return np.where(is_sine, np.sin(angles), np.cos(angles))

    is_even = feature % 2 == 0
    yield "right", table(position, 2 * pair, is_even)
    yield "swapped", table(position, 2 * pair, ~is_even)
    yield "halves", table(position, 2 * (feature % (width // 2)), feature < width // 2)
    yield "from-one", table(position + 1, 2 * pair, is_even)
    for exponent in (pair, feature, 2 * feature, 4 * pair):
        yield "exponent", table(position, exponent, is_even)
