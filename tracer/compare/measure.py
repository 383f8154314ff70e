"""How far apart two arrays are, and whether rounding accounts for it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ..core.step import Step
from ..core.values import Array, is_float, widen
from ..read.masked import FILL
from ..read.rounding import HALF_EPSILON, LAYER_DEPTH, given_rounding, rounding
from .layout import Layout, layouts

_PIECE = 2**16
_UNLIKE = 0.2


class Gap(NamedTuple):
    """The difference between two arrays of one shape."""

    cells: int  # past the tolerance
    total: int
    largest: float  # |a - b| at `at`; infinite where only one side is finite
    at: tuple[int, ...]  # the worst cell
    a: complex
    b: complex
    relative: float  # the RMS of a - b over the RMS of the values
    allowed: float = 0.0  # the tolerance at `at`, if the values are not equal


def workable(array: Array) -> Array:
    """Return the array in a type that NumPy can subtract and that holds its values exactly."""
    if array.dtype.char in "fdFD":
        return array
    return array.astype(np.float32 if is_float(array.dtype.name) else np.float64)


def read(step: Step) -> Array:
    return workable(np.asarray(step.value))


def _pieces(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1)
    return (workable(flat[start : start + _PIECE]) for start in range(0, flat.size, _PIECE))


def _ordinary(piece: Array) -> Array:
    """Return the values, with 0 for a mask's fill, a NaN or an infinity. Those say nothing of a tensor's size."""
    if piece.real.min() > FILL and piece.real.max() < math.inf:
        return piece
    return np.where(np.isfinite(piece) & (piece.real > FILL), piece, 0)


def _root(piece: Array, count: int) -> float:
    """Return √(Σ|x|² / count) of finite values, also where their squares overflow or vanish."""
    total = float(np.vdot(piece, piece).real)
    if 1e-30 < total < 1e30:
        return math.sqrt(total / count)
    scale = float(np.abs(piece).max())
    return scale and scale * math.sqrt(float(np.vdot(scaled := widen(piece) / scale, scaled).real) / count)


def rms(array: Array) -> float:
    """Return the root mean square of the ordinary values."""
    return math.hypot(*(_root(_ordinary(piece), array.size) for piece in _pieces(array.ravel("K"))))


def magnitudes(array: Array) -> tuple[float, float]:
    """Return the mean size and the RMS of the ordinary values, so exactly that their order makes no difference."""
    mean = root = 0.0
    for piece in _pieces(array.ravel("K")):
        sizes = widen(np.abs(_ordinary(piece)))
        mean, root = mean + float((sizes / array.size).sum()), math.hypot(root, _root(sizes, array.size))
    return mean, root


def _errors(x: Array, y: Array) -> tuple[Array, Array, Array]:
    """Return |x - y|, the larger of |x| and |y|, and |x - y| of the ordinary values alone."""
    error, bound = np.abs(x - y), np.maximum(np.abs(x), np.abs(y))
    if bound.max() < -FILL:
        return error, bound, error
    error = np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.where(np.isnan(error), np.inf, error))
    counted = np.isfinite(error) & (x.real > FILL) & (y.real > FILL)
    return error, np.where(np.isfinite(bound), bound, 0), np.where(counted, error, 0)


@dataclass(frozen=True)
class Tolerance:
    """Two cells agree if |a - b| ≤ atol + rtol × max(|a|, |b|).

    Unless the user sets them, `rtol` suits the types and `atol` is `rtol` times the RMS of the values.
    """

    rtol: float | None = None
    atol: float | None = None
    coarsest: str = "float64"  # of the types that the runs compute in
    depth: int = LAYER_DEPTH  # the steps along the longest path of either run
    of: Literal["given", "computed", "grown"] = "computed"  # how much rounding the values have been through

    @property
    def is_set(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @property
    def floor(self) -> float:
        return rounding(self.coarsest, self.depth)

    def could_hide_a_mistake(self, gap: Gap) -> bool:
        """Return whether it takes more half-precision rounding than one block has to account for the typical gap."""
        return not self.is_set and self.coarsest in HALF_EPSILON and gap.relative > rounding(self.coarsest)

    @property
    def given(self) -> "Tolerance":
        return replace(self, of="given")

    @property
    def grown(self) -> "Tolerance":
        return replace(self, of="grown")

    def share(self, *dtypes: str) -> float:
        """Return the relative tolerance for values of these types."""
        if self.is_set:
            return self.rtol or 0.0
        if self.of == "given":
            return max(map(given_rounding, dtypes))
        rounded = any(map(rounding, dtypes))
        return rounded * max(rounding(dtype, self.depth, self.of == "grown") for dtype in (*dtypes, self.coarsest))

    def gap(self, a: Array, b: Array, size: float | None = None) -> Gap:
        """Return the gap. `size` stands for the RMS of the values, where that says little about their rounding."""
        if not a.size or (a.dtype == b.dtype and np.array_equal(a, b)):
            return Gap(0, a.size, 0.0, (), 0, 0, 0.0)
        shape, (a, b) = a.shape, (a.reshape(-1), b.reshape(-1))
        cells, spread, worst, largest = 0, 0.0, 0, (False, -1.0)
        with np.errstate(all="ignore"):
            smaller, larger = sorted((rms(a), rms(b)))
            rtol = self.share(a.dtype.name, b.dtype.name)
            atol = (self.atol or 0.0) if self.is_set else rtol * (smaller if size is None else size)
            for start, x, y in zip(range(0, a.size, _PIECE), _pieces(a), _pieces(b), strict=True):
                error, bound, ordinary = _errors(x, y)
                apart = error > atol + rtol * bound
                if not (rtol or atol):  # float64 cannot tell large whole numbers apart
                    apart |= (a[start : start + _PIECE] != b[start : start + _PIECE]) & ~np.isnan(x)
                count, cell = int(np.count_nonzero(apart)), int(error.argmax())
                if count and not apart[cell]:
                    cell = int(np.where(apart, error, -1).argmax())
                cells, spread = cells + count, math.hypot(spread, _root(ordinary, a.size))
                if (count > 0, float(error[cell])) > largest:
                    worst, largest = start + cell, (count > 0, float(error[cell]))
        at = tuple(int(position) for position in np.unravel_index(worst, shape))
        relative = spread / larger if larger else 0.0
        ours, theirs = a[worst].item(), b[worst].item()
        allowed = atol + rtol * max((abs(each) for each in (ours, theirs) if math.isfinite(abs(each))), default=0.0)
        return Gap(cells, a.size, largest[1], at, ours, theirs, relative, allowed)

    def agree(self, a: Array, b: Array) -> bool:
        return a.shape == b.shape and not self.gap(a, b).cells

    def rows_in(self, a: Array, b: Array) -> Array | None:
        """Return the place in `b` of each row of `a`, if `b` has them all."""
        if a.shape[1:] != b.shape[1:]:
            return None
        x, y = (each.reshape(len(each), -1).astype(np.float64) for each in (a, b))
        places: Array = (np.square(y).sum(1) - 2 * x @ y.T).argmin(1)
        return places if self.agree(a, b[places]) else None

    def same_numbers(self, a: Array, b: Array) -> bool:
        """Return whether they hold the same values, in whatever order."""
        return a.size == b.size and self.agree(np.sort(workable(a), None), np.sort(workable(b), None))


def is_unlike(a: Array, b: Array) -> bool:
    """Return whether two arrays are about as far apart as shuffling makes them, which no small error can."""
    return a.shape != b.shape or Tolerance().gap(a, b).relative > _UNLIKE


def nearest_layout(a: Array, b: Array) -> Layout | None:
    """Return the layout that brings `b` closest to `a` on a sample of the cells, or None if the shapes allow none."""
    choices = layouts(b.shape, a.shape)
    if len(choices) < 2 or not a.size:
        return choices[0] if choices else None
    cells = np.arange(a.size) if a.size <= 512 else np.arange(512) * 2_654_435_761 % a.size
    sample = workable(a[np.unravel_index(cells, a.shape)])

    def distance(layout: Layout) -> float:
        moved = b.reshape(layout.axes).transpose(layout.order)
        with np.errstate(all="ignore"):
            other = workable(moved[np.unravel_index(cells, moved.shape)])
            return float(np.nan_to_num(np.abs(sample - other)).clip(max=-FILL).sum())

    return min(choices, key=distance)
