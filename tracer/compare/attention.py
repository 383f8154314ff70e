"""An attention layer of each run, side by side."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core.step import Step
from ..core.values import Array
from ..read.attention import Attention
from .divergence import Branch, Divergence
from .heads import Heads, is_comparable
from .measure import is_unlike, rms
from .pairs import Difference
from .rearranging import scrambler


@dataclass
class Layers:
    """Arrays are (group, query, key). Where the products agree, both layers have their groups in one order."""

    at: Divergence
    this: Heads
    other: Heads
    products_agree: bool = False  # but for a factor

    def flipped(self) -> Layers:
        return replace(self, at=self.at.flipped(), this=self.other, other=self.this)

    def agree(self, x: Array, y: Array) -> bool:
        return self.at.tolerance.grown.agree(x, y)

    def order(self, x: Array, y: Array) -> Array | None:
        """Return the order of y's groups in which it is a multiple of x, if there is one."""
        x, y = _unit(x), _unit(y)
        return next((order for order in _orders(len(y)) if self.agree(x, y[order])), None)

    @property
    def products(self) -> tuple[Step, Step]:
        return self.this.first.product, self.other.first.product

    @cached_property
    def operands(self) -> dict[str, tuple[Array, Array]]:
        """The `queries` and the `keys` of both layers, each with an RMS of 1. Empty if one cannot be read."""
        found = {name: (self.this.operand(name), self.other.operand(name)) for name in ("queries", "keys")}
        arrays = {name: (_unit(x), _unit(y)) for name, (x, y) in found.items() if x is not None and y is not None}
        return arrays if len(arrays) == len(found) else {}

    @cached_property
    def same_numbers(self) -> bool:
        """Whether the queries of both layers hold the same numbers in some order, and the keys too."""
        return all(self.at.tolerance.grown.same_numbers(x, y) for x, y in self.operands.values())

    def splits(self, name: str) -> tuple[Step, Step]:
        """Return the step of each run that splits its `queries`, `keys` or `values` into heads."""
        ours, theirs = (scrambler(heads.side, getattr(heads.first, name)) for heads in (self.this, self.other))
        return ours, theirs

    @property
    def later(self) -> Array:
        """The keys that come after each query. With a cache, the queries are the last positions."""
        _, queries, keys = self.this.hidden.shape
        return np.broadcast_to(~np.tri(queries, keys, keys - queries, dtype=bool), self.this.hidden.shape)

    @property
    def leaked(self) -> Array:
        """The scores that the other run hides and this one shows."""
        return np.asarray(self.other.hidden & ~self.this.hidden)

    @property
    def padded(self) -> Array:
        """The keys that the other run hides from every query."""
        return np.broadcast_to(self.other.hidden.all(1, keepdims=True), self.other.hidden.shape)

    @cached_property
    def bias(self) -> Array | None:
        """What this run adds to the visible scores beyond what the other adds, as a share of their size, if it matters.

        A number that is added to a whole row changes nothing, so rows are compared from their largest score.
        """
        seen = ~self.this.hidden
        x, y = (np.where(seen, heads.added + heads.scaled, -np.inf) for heads in (self.this, self.other))
        x, y = (np.where(seen, scores - scores.max(-1, keepdims=True), 0) for scores in (x, y))
        size = rms(self.this.scaled) + rms(x)
        if not self.at.tolerance.grown.gap(x, y, size).cells:
            return None
        return np.where(seen, self.this.added - self.other.added, np.nan) / size

    @cached_property
    def row_sums(self) -> Array | None:
        """The sums of this run's weights for each query, if those of the other run are 1 and these are not."""
        if self.at.tolerance.agree(self.this.shares, self.other.shares):
            return None
        ours, theirs = (heads.shares.sum(-1)[~self.other.hidden.all(-1)] for heads in (self.this, self.other))
        return ours if self.agree(theirs, np.ones_like(theirs)) and not self.agree(ours, theirs) else None

    def at_masks(self, reason: str, cells: Array, step: Step | None = None) -> Difference:
        """Return a difference in these cells, at the mask of each run that hides most of them."""
        share = float(np.nan_to_num(self.this.weights * cells).sum(-1).max())
        _, query, key = map(int, np.argwhere(cells)[0])
        facts = {"count": f"{int(cells.sum()):,}", "share": share, "query": query, "key": key}
        return self.at.between(step or self.this.mask_step(cells), self.other.mask_step(cells), reason, **facts)

    def at_bias(self, reason: str) -> Difference:
        return self.at.between(self.this.bias_step(), self.other.bias_step(), reason)

    def at_softmax(self, reason: str, **facts: float) -> Difference:
        return self.at.between(self.this.first.softmax, self.other.first.softmax, reason, **facts)


def layers_at(at: Divergence) -> Layers | None:
    """Return the attention layers that both branches lead into, with as many scores in each."""
    ours, theirs = _layer(at.this), _layer(at.other)
    if not (ours and theirs):
        return None
    cells = min(len(parts) * parts[0].softmax.size for parts in (ours, theirs))
    ours, theirs = (parts[: max(cells // parts[0].softmax.size, 1)] for parts in (ours, theirs))
    found = Layers(at, Heads(at.this.side, ours), Heads(at.other.side, theirs))
    order = found.order(found.this.scaled, found.other.scaled)
    return found if order is None else Layers(at, found.this, Heads(at.other.side, theirs, order), True)


def _layer(branch: Branch) -> list[Attention]:
    """Return the first attention that the branch leads to, with the others of its loop over heads."""
    side, onward = branch.side, set(branch.onward())
    parts = next((layer for layer in side.layers if any(side.origin(each.context) in onward for each in layer)), [])
    return parts if all(map(is_comparable, parts)) else []


def _unit(array: Array) -> Array:
    return array / (rms(array) or 1.0)


def _orders(groups: int) -> list[Array]:
    """Return the orders that groups may have: they are samples times heads, and either may be the outer one."""
    outers = (outer for outer in range(1, max(groups, 2)) if groups % outer == 0)
    return [np.arange(groups).reshape(outer, -1).T.reshape(-1) for outer in outers]


def is_shuffled(x: Array, y: Array) -> bool:
    """Return whether two arrays are far apart in every order of their groups."""
    return all(is_unlike(x, y[order]) for order in _orders(len(y)))
