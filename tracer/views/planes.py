"""Two-dimensional cuts through a tensor, which the terminal prints as grids and a figure draws as panels."""

from collections.abc import Iterator, Sequence
from itertools import product

from ..core.step import Step


def axis_name(step: Step, axis: int) -> str:
    return step.axes[axis] or f"axis {axis}"


def first_cells(ranges: Sequence[range], flat: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Yield the index of each cut's first cell. The `flat` axes lie within a cut, and the others count the cuts."""
    return product(*(along[:1] if axis in flat else along for axis, along in enumerate(ranges)))
