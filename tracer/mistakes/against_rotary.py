"""Against a reference: rotary positions with other pairs or angles, or on only one of queries and keys.

A run that rotates nothing has no positions, which `position` reports.
"""

from collections.abc import Iterator

import numpy as np

from .. import ops
from ..compare import Branch, Comparison, Difference, Layers
from ..core.step import Step
from ..core.values import Array
from ..graph import ancestors
from ..ops import Trait
from .cause import Cause, Stage, causes

_NAMES = ("queries", "keys")


def against(comparison: Comparison) -> Iterator[Cause]:
    yield from causes("rotary", Stage.ROTATION, map(_other_rotation, comparison.other_products))


def _turns(branch: Branch, operand: Step) -> list[Step] | None:
    """Return the steps that multiply queries or keys by a fixed table, or None if they differ before those."""
    side = branch.side

    def is_plain(step: Step) -> bool:
        is_small = ops.kind(step) in ("movement", "elementwise") and step not in side.norms and not side.weights(step)
        return is_small and bool(side.sources(step))

    way = [step for step in ancestors([operand], is_plain) if step in side.activations]
    if any(step in branch.unmatched for step in way if not is_plain(step)):
        return None
    products = (step for step in way if is_plain(step) and ops.has(step, Trait.MULTIPLIES))
    return [step for step in products if any(x.size > 1 and x not in side.activations for x in step.sources)]


def _other_rotation(layers: Layers) -> Difference | None:
    at = layers.at
    ours, theirs = (
        {name: _turns(branch, getattr(heads.first, name)) for name in _NAMES}
        for branch, heads in ((at.this, layers.this), (at.other, layers.other))
    )
    if None in ours.values() or not any(ours.values()) or not all(theirs.values()) or layers.same_numbers:
        return None
    for name in _NAMES:
        x, y, mine, others = layers.this.for_each_head(name), layers.other.for_each_head(name), ours[name], theirs[name]
        if x is None or y is None or x.shape != y.shape or not others or layers.order(x, y) is not None:
            continue
        lengths = [np.linalg.norm(each, axis=-1) for each in (x, y)]
        order = layers.order(*lengths)
        x = x * (np.linalg.norm(y) / np.linalg.norm(x))  # one may be scaled already
        if not mine:
            return None if order is None else at.between(layers.products[0], others[0], f"unrotated-{name}")
        if order is not None:
            facts = _angle(layers, x, y[order])
            reason = "rotary-angles" if facts else "rotary-pairs"
            return None if facts is None else at.between(mine[0], others[0], reason, **facts)
        if (order := layers.order(x[:, :1], y[:, :1])) is not None:  # the angles of position 0 are 0
            ratios = lengths[0] / lengths[1][order]
            return at.between(mine[0], others[0], "rotary-lengths", share=np.abs(ratios / ratios[0, 0] - 1).max())
    return None


def _pairings(array: Array, width: int) -> tuple[Array, Array]:
    """Return the first `width` features as complex numbers: paired as neighbours, and across the two halves."""
    part = array[..., :width]
    return part[..., ::2] + 1j * part[..., 1::2], part[..., : width // 2] + 1j * part[..., width // 2 :]


def _angle(layers: Layers, x: Array, y: Array) -> dict[str, float] | None:
    """Return the largest angle between the two runs' pairs of features, or nothing if they pair other ones.

    Return None if it varies by head or sample: then the positions are wrong, and not the rotation.
    """
    for width in range(x.shape[-1] // 2 * 2, 0, -2):
        if not layers.agree(x[..., width:], y[..., width:]):
            break
        for ours, theirs in ((one, two) for one in _pairings(x, width) for two in _pairings(y, width)):
            if layers.agree(np.abs(ours), np.abs(theirs)):
                turns = np.angle((ours * theirs.conj()).sum(0))
                if not layers.agree(ours, theirs * np.exp(1j * turns).astype(ours.dtype)):
                    return None
                angles = np.abs(turns)
                position, pair = np.unravel_index(angles.argmax(), angles.shape)
                return {"position": int(position), "pair": int(pair), "angle": float(angles.max())}
    return {}
