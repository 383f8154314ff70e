"""Why two attention layers differ. Their stages are compared in order, so all before the one named agrees."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..core.step import Step
from ..core.values import Array
from ..read.attention import Attention, discarded_mask
from ..read.computation import kind
from .heads import Heads, is_comparable, orders
from .layout_causes import rearranged, scrambler
from .measure import is_unlike, rms
from .parting import Branch, Parting
from .result import First


def attention(parting: Parting) -> First | None:
    ours, theirs = _layer(parting.this), _layer(parting.other)
    if not (ours and theirs):
        return None
    cells = min(len(parts) * parts[0].softmax.size for parts in (ours, theirs))
    this, other = (
        Heads(branch.side, parts[: max(cells // parts[0].softmax.size, 1)])
        for branch, parts in ((parting.this, ours), (parting.other, theirs))
    )
    with np.errstate(all="ignore"):
        layers = _Layers(parting, this, other)
        order = layers.order(this.scaled, other.scaled)
        if order is None:
            return layers.operands()
        layers = _Layers(parting, this, Heads(other.side, other.parts, order))
        stages = (_Layers.scale, _Layers.inverted, _Layers.ineffective, _Layers.padding, _Layers.future)
        for stage in (*stages, _Layers.blind, _Layers.hidden, _Layers.bias, _Layers.softmax):
            if first := stage(layers) or stage(layers.flipped()):
                return first
        return layers.values() or layers.merge()


def _layer(branch: Branch) -> list[Attention]:
    """The first attention that the branch leads to, with the others of its loop over heads."""
    side, onward = branch.side, branch.onward()
    parts = next((layer for layer in side.layers if any(side.origin(each.context) in onward for each in layer)), [])
    return parts if all(map(is_comparable, parts)) else []


def _past(branch: Branch, part: Attention) -> Branch:
    """The branch, moved on to the first step that computes with the merged heads."""
    side, step = branch.side, branch.side.origin(part.context)
    while readers := side.readers(step):
        if kind(step := readers[0]) != "movement":
            break
    return Branch.at(side, branch.letter, step)


def _unit(array: Array) -> Array:
    return array / (rms(array) or 1.0)


def _is_shuffled(x: Array, y: Array) -> bool:
    return all(is_unlike(x, y[order]) for order in orders(len(y)))


def _count(cells: Array) -> str:
    return f"{int(cells.sum()):,}"


@dataclass
class _Layers:
    parting: Parting
    this: Heads
    other: Heads

    def flipped(self) -> "_Layers":
        return _Layers(self.parting.flipped(), self.other, self.this)

    def agree(self, x: Array, y: Array) -> bool:
        return self.parting.tolerance.grown.agree(x, y)

    def order(self, x: Array, y: Array) -> Array | None:
        """The order of y's groups in which it is a multiple of x, if there is one."""
        x, y = _unit(x), _unit(y)
        return next((order for order in orders(len(y)) if self.agree(x, y[order])), None)

    # The products differ.

    def operands(self) -> First | None:
        this, other, first = self.this, self.other, self.parting.first
        found = {name: (this.operand(name), other.operand(name)) for name in ("queries", "keys")}
        arrays = {name: (_unit(x), _unit(y)) for name, (x, y) in found.items() if x is not None and y is not None}
        if len(arrays) < 2:
            return None
        if self.order(this.scaled, other.scaled.swapaxes(1, 2)) is not None:
            return first(this.first.product, other.first.product, None, "swapped")
        if not all(self.parting.tolerance.grown.same_numbers(x, y) for x, y in arrays.values()):
            return self.rotation(arrays)
        x, y = arrays["queries"]
        if x.shape[-1] != y.shape[-1]:
            return first(*self.splits("queries"), None, "head-count", mine=x.shape[-1], theirs=y.shape[-1])
        if any(self.order(x, y.swapaxes(1, 2)) is not None for x, y in arrays.values() if x.shape[1] == x.shape[2]):
            return first(this.first.product, other.first.product, "heads-scrambled", "untransposed")
        name = next((name for name, (x, y) in arrays.items() if _is_shuffled(x, y)), None)
        return self.across_samples(x, y) or (self.scrambled(name) if name else None)

    def rotation(self, arrays: dict[str, tuple[Array, Array]]) -> First | None:
        """Rotary positions change each query and key, but not its length."""
        for x, y in arrays.values():
            if self.order(np.linalg.norm(x, axis=-1), np.linalg.norm(y, axis=-1)) is None:
                return None
        if any(x.shape == y.shape and _is_shuffled(x, y) for x, y in arrays.values()):
            return self.parting.first(self.parting.this.step, self.parting.other.step, "position", "rotated")
        return None

    def across_samples(self, x: Array, y: Array) -> First | None:
        """What one run takes for samples, the other takes for positions."""
        if x.shape[0] % y.shape[1]:
            return None
        swapped = x.reshape(y.shape[1], -1, *x.shape[1:]).swapaxes(0, 2).reshape(y.shape)
        if not self.agree(swapped, y):
            return None
        ours, theirs = self.this.first, self.other.first
        return self.parting.first(
            ours.product, theirs.product, "batch-leak", "samples", mine=x.shape[1], theirs=y.shape[1]
        )

    def splits(self, name: str) -> tuple[Step, Step]:
        ours, theirs = (scrambler(heads.side, getattr(heads.first, name)) for heads in (self.this, self.other))
        return ours, theirs

    def scrambled(self, name: str) -> First:
        return self.parting.first(*self.splits(name), "heads-scrambled", f"split-{name}")

    # The products agree, but for a factor. Each stage looks for a fault in `this`.

    def scale(self) -> First | None:
        this, other = self.this, self.other
        ratio = rms(this.scaled) / (rms(other.scaled) or math.nan)
        if not abs(ratio - 1) > max(1e-4, self.parting.tolerance.floor):
            return None
        head_dim = this.first.head_dim
        usual = head_dim**-0.5
        if abs(math.log(abs(this.factor) / usual)) < abs(math.log(abs(other.factor) / usual)):
            return None  # the other run is further from the formula, so the story is told from its side
        ours, theirs = [heads.scalings[-1] if heads.scalings else heads.first.product for heads in (this, other)]
        width = this.factor**-2
        reason = "scale"
        if not math.isclose(this.factor / other.factor, ratio, rel_tol=0.02):
            reason = "scale-elsewhere"
        elif math.isclose(other.factor, usual, rel_tol=1e-3):
            heads = max(this.first.heads, other.first.heads, len(this.parts), len(other.parts))
            known = {1: "scale-missing", head_dim * heads: "scale-width", head_dim**2: "scale-no-root"}
            reason = next((name for size, name in known.items() if math.isclose(width, size, rel_tol=1e-3)), reason)
        facts = {"ratio": ratio, "head_dim": head_dim, "width": round(width), "mine": this.factor}
        return self.parting.first(ours, theirs, "scale", reason, theirs=other.factor, **facts)

    @property
    def later(self) -> Array:
        """The keys that come after each query. With a cache, the queries are the last positions."""
        _, queries, keys = self.this.hidden.shape
        return np.broadcast_to(~np.tri(queries, keys, keys - queries, dtype=bool), self.this.hidden.shape)

    @property
    def leaked(self) -> Array:
        return np.asarray(self.other.hidden & ~self.this.hidden)

    @property
    def padded(self) -> Array:
        """The keys that the other run hides from every query."""
        return np.broadcast_to(self.other.hidden.all(1, keepdims=True), self.other.hidden.shape)

    def at_masks(self, code: str | None, reason: str, cells: Array, step: Step | None = None) -> First:
        share = float(np.nan_to_num(self.this.weights * cells).sum(-1).max())
        where = [int(position) for position in np.argwhere(cells)[0]]
        facts = {"count": _count(cells), "share": share, "query": where[1], "key": where[2]}
        return self.parting.first(
            step or self.this.mask_step(cells), self.other.mask_step(cells), code, reason, **facts
        )

    def inverted(self) -> First | None:
        """All of the mask, or its causal part or its padding alone."""
        ours, theirs = self.this.hidden, self.other.hidden
        before = self.later[:, ::-1, ::-1] if ours.shape[1] == ours.shape[2] else ~self.later
        masked_rows = np.broadcast_to(theirs.any(-1, keepdims=True), theirs.shape)
        for region in (
            np.ones_like(ours),
            masked_rows,
            ~self.later,
            ~self.padded,
            ~self.padded & (self.later | before),
        ):
            shown = theirs[region]
            if shown.any() and not shown.all() and (ours[region] != shown).all():
                return self.at_masks("mask-inverted", "inverted", region)
        return None

    def ineffective(self) -> First | None:
        """Something is done to the very scores that should be hidden, but it does not hide them."""
        leaked, seen = self.leaked, ~(self.this.hidden | self.other.hidden)
        if not leaked.any():
            return None
        if discarded := discarded_mask(self.this.side.trace, self.this.first):
            return self.at_masks("mask-ineffective", "mask-discarded", leaked, discarded)
        if (self.this.weights[leaked] <= 0).all() and self.this.shares[leaked].any():
            return self.at_masks("mask-ineffective", "mask-late", leaked)
        judged = leaked & seen.any(-1, keepdims=True)
        for step, effect in (*self.this.effects.items(), (None, self.this.added)):
            usual = np.where(seen, effect, 0).sum(-1, keepdims=True) / seen.sum(-1, keepdims=True)
            touched = np.abs(effect - usual) > self.parting.tolerance.floor * (1 + np.abs(self.this.scaled))
            if judged.any() and touched[judged].mean() > 0.9 and not touched[seen].any():
                return self.at_masks("mask-ineffective", "mask-weak", leaked, step)
        return None

    def padding(self) -> First | None:
        leaked, theirs = self.leaked, self.other.hidden
        is_triangle = theirs.shape[1] > 1 and (theirs == (np.tri(theirs.shape[1], theirs.shape[2]) == 0)).all()
        if (
            leaked.any()
            and self.padded[leaked].all()
            and not is_triangle
            and not (theirs.all(-1) & leaked.any(-1)).any()
        ):
            return self.at_masks("padding-leak", "padding", leaked)
        return None

    def future(self) -> First | None:
        leaked = self.leaked & ~self.padded
        one_sequence = leaked.shape[1] == leaked.shape[2] or not self.other.first.cross
        if leaked.any() and self.later[leaked].all() and one_sequence:
            return self.at_masks("future-leak", "future", leaked)
        return None

    def blind(self) -> First | None:
        rows = self.this.hidden.all(-1, keepdims=True) & ~self.other.hidden
        return self.at_masks("non-finite", "blind", rows) if rows.any() else None

    def hidden(self) -> First | None:
        return self.at_masks(None, "masks", self.leaked) if self.leaked.any() else None

    def bias(self) -> First | None:
        """A number that is added to a whole row changes nothing, so rows are compared from their largest score."""
        seen = ~self.this.hidden
        x, y = (np.where(seen, heads.added + heads.scaled, -np.inf) for heads in (self.this, self.other))
        x, y = (np.where(seen, scores - scores.max(-1, keepdims=True), 0) for scores in (x, y))
        size = rms(self.this.scaled) + rms(x)
        if not self.parting.tolerance.grown.gap(x, y, size).cells:
            return None
        extra = np.where(seen, self.this.added - self.other.added, np.nan)
        along = np.abs(extra[:, 1:, 1:] - extra[:, :-1, :-1])  # ALiBi and T5's bias depend only on the distance
        by_distance = (along >= 0).any() and not (along > 1e-3 * size).any()
        ours, theirs = (heads.bias_step() for heads in (self.this, self.other))
        return self.parting.first(
            ours, theirs, "position" if by_distance else None, "distance" if by_distance else "bias"
        )

    def softmax(self) -> First | None:
        this, other = self.this, self.other
        if self.parting.tolerance.agree(this.shares, other.shares):
            return None
        steps = (this.first.softmax, other.first.softmax)
        rows = ~other.hidden.all(-1)
        ours, theirs = (heads.shares.sum(-1)[rows] for heads in (this, other))
        if not self.agree(theirs, np.ones_like(theirs)) or self.agree(ours, theirs):
            return None
        if this.first.softmax_axes == (this.first.key_axis,) and not np.isfinite(ours).all():
            return self.parting.first(*steps, "non-finite", "softmax-overflow")
        if (this.shares < 0).any():
            return self.parting.first(*steps, None, "softmax-negative")
        columns = this.shares.sum(1)[~other.hidden.all(1)]
        reason = "softmax-queries" if self.agree(columns, np.ones_like(columns)) else "softmax-other"
        return self.parting.first(*steps, "softmax-axis", reason, total=float(ours[np.argmax(np.abs(ours - 1))]))

    def values(self) -> First | None:
        x, y = self.this.operand("values"), self.other.operand("values")
        if x is None or y is None or not _is_shuffled(x, y):
            return None
        return self.scrambled("values") if self.parting.tolerance.grown.same_numbers(x, y) else None

    def merge(self) -> First | None:
        """Heads that are folded in another order match nowhere, so the runs seem to part before the merge."""
        this, other = _past(self.parting.this, self.this.first), _past(self.parting.other, self.other.first)
        first = rearranged(replace(self.parting, this=this, other=other))
        return first if first and first.code else None
