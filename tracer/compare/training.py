"""Gradients and updated weights. Between implementations, weights are paired by value, also as parts of fused ones."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..core.step import Step
from ..core.values import Array
from .by_value import Fingerprint, Index, Side
from .layout import Layout
from .measure import Tolerance, magnitudes, nearest_layout, rms, workable
from .pairs import Difference, Pair, Status

_FUSED = (2, 3)  # K and V, or Q, K and V


def compare_gradients(pair: Pair, tolerance: Tolerance) -> None:
    """Give a pair the gap between the gradients of its two steps."""
    if pair.a and pair.b and pair.gap and (x := pair.a.grad) is not None and (y := pair.b.grad) is not None:
        pair.grad_gap = tolerance.gap(x, pair.layout(y) if pair.layout else y)


@dataclass(eq=False)
class _Part(Fingerprint):
    """A weight, or an equal share of it along one axis."""

    cut: tuple[slice, ...] = ()
    shares: int = 1

    @property
    def size(self) -> int:
        return self.steps[0].size // self.shares

    def of(self, step: Step) -> Array | None:
        return None if (value := step.value) is None else value[self.cut]


def _parts(side: Side) -> Iterator[_Part]:
    for weight in side.trace.parameters:
        if weight.sources or (value := weight.value) is None or not value.size:
            continue
        yield _Part((weight,), *magnitudes(value))
        for axis, size in enumerate(weight.shape):
            for shares in (count for count in _FUSED if size % count == 0 and size == max(weight.shape)):
                for start in range(0, size, size // shares):
                    cut = (*[slice(None)] * axis, slice(start, start + size // shares))
                    yield _Part((weight,), *magnitudes(value[cut]), cut, shares)


def _history(side: Side) -> dict[Step, dict[str, list[Step]]]:
    """Return the gradients and the later values of each weight, under the weight as it was at first."""
    found: dict[Step, dict[str, list[Step]]] = defaultdict(lambda: {"gradient": [], "parameter": []})
    roots: dict[Step, Step] = {}
    for step in side.trace.nodes:
        if step.role in ("gradient", "parameter"):
            roots[step] = roots.get(step.sources[0], step) if step.sources else step
            if roots[step] is not step:
                found[roots[step]][step.role].append(step)
    return found


def _counterparts(
    a: Side, b: Side, names: dict[Step, Step], tolerance: Tolerance
) -> Iterator[tuple[_Part, _Part, Layout]]:
    """Yield weights that start equal. Constant ones, as a fresh norm has, are told apart only by their names."""
    theirs = list(_parts(b))
    index, whole = Index([*theirs]), {part.steps[0]: part for part in theirs if not part.cut}
    done: set[Step] = set()
    for part in _parts(a):
        weight = part.steps[0]
        if weight in done:
            continue
        named = [whole[names[weight]]] if names.get(weight) in whole and not part.cut else []
        for other in named + ([] if part.is_flat else index.near(part, tolerance)):
            assert isinstance(other, _Part)
            x, y = np.asarray(part.of(weight)), np.asarray(other.of(other.steps[0]))
            if (layout := nearest_layout(x, y)) and tolerance.agree(x, layout(y)):
                done.update([] if part.cut else [weight])
                yield part, other, layout
                break


def pair_training(
    a: Side, b: Side, names: dict[Step, Step], tolerance: Tolerance
) -> tuple[list[Pair], Difference | None]:
    """Return the pairs of gradients and of updated weights, and the first of them that differs."""
    ours, theirs = _history(a), _history(b)
    gradients = [step.value for steps in ours.values() for step in steps["gradient"][:1]]
    # A gradient that should be 0, as that of the keys' bias is, holds only rounding: so the others set the scale.
    faint = 0.01 * max((rms(value) for value in gradients if value is not None), default=0.0)
    there_and_back = replace(tolerance.grown, depth=2 * tolerance.depth)
    pairs, found = [], []
    for part, other, layout in _counterparts(a, b, names, tolerance.given):
        weight, match = part.steps[0], other.steps[0]
        if bool(ours[weight]["gradient"]) != bool(theirs[match]["gradient"]):
            this, that = "BA" if ours[weight]["gradient"] else "AB"
            facts = {"this": this, "other": that, "name": (match if this == "B" else weight).name}
            x, y = (next(iter(side[step]["gradient"]), step) for side, step in ((ours, weight), (theirs, match)))
            found.append(Difference(x, y, "no-gradient", facts))
        telling: Array | bool = True
        for role in ("gradient", "parameter"):
            for x, y in zip(ours[weight][role], theirs[match][role], strict=False):
                left, right = part.of(x), other.of(y)
                if left is None or right is None:
                    pairs.append(Pair(x, y, "not-compared"))
                    continue
                if role == "gradient":
                    gap = there_and_back.gap(left, layout(right), max(rms(left), faint))
                    # Adam magnifies the rounding in the faintest gradients, so their updates tell nothing.
                    telling &= (np.abs(workable(left)) > faint / 100) | (left == layout(right))
                else:
                    gap = tolerance.gap(left, np.where(telling, layout(right), left))
                status: Status = "different" if gap.cells else "same"
                pairs.append(Pair(x, y, status) if part.cut or other.cut else Pair(x, y, status, gap, layout))
                if gap.cells:
                    found.append(Difference(x, y, "gradient" if role == "gradient" else "update"))
    return pairs, min(found, key=lambda first: (first.a.phase == "update", first.a.index + first.b.index), default=None)
