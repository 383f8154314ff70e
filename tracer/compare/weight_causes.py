"""The runs were given different things: inputs or weights."""

import numpy as np

from .. import ops
from ..core.step import Step
from ..core.values import Array, numpy_dtype
from ..read.computation import kind
from ..read.rounding import rounding
from .heads import read
from .measure import workable
from .pairs import agrees, compare
from .parting import Branch, Parting
from .result import First

_STRETCH = 12  # steps after a branch's first that may still belong to its layer


def inputs(parting: Parting) -> First | None:
    x, y = _input_of(parting.this), _input_of(parting.other)
    if x is None or any(parting.equal(x, given) for given in parting.other.side.inputs):
        return None
    y = parting.names.get(x) or y or next(iter(parting.other.side.inputs), None)
    return parting.first(x, y, "input", "input") if y and not agrees(compare(x, y, parting.tolerance)) else None


def _input_of(branch: Branch) -> Step | None:
    """The input that a branch sets out from: real numbers as they are, or the ids that an embedding looks up."""
    side, step = branch.side, branch.step
    looked_up = side.fixtures(step) if kind(step) == "embedding" else []
    return next((each for each in (step, *looked_up) if each in side.inputs), None)


def layer_weights(branch: Branch) -> list[tuple[Step, Step]]:
    """The weights of a branch's first layer, each with its reader. A bias or a gain may be a step of its own."""
    side = branch.side
    steps = [branch.step] if branch.step in branch.suspects else []
    for step in steps:
        for reader in side.readers(step):
            alone = all(each in steps or each not in branch.suspects for each in side.operands(reader))
            if alone and reader not in steps and len(steps) < _STRETCH and kind(reader) in ("elementwise", "reduction"):
                steps.append(reader)
    return [(weight, step) for step in steps for weight in side.weights(step)]


def _rounded(step: Step, other: Step) -> Array:
    coarser = max(step.dtype, other.dtype, key=rounding)
    return workable(np.asarray(step.value).astype(numpy_dtype(coarser), copy=False)).reshape(-1)


def is_foreign(weight: Step, others: list[Step]) -> bool:
    """Whether some of a weight's numbers are in none of the others, whole or as a part of a fused one."""
    values = read(weight).reshape(-1)
    missing = (values != 0) & (values != 1)  # an absent bias or gain
    for other in others:
        small, large = sorted((weight, other), key=lambda step: step.size)
        if missing.any() and other.stored is not None and small.size and large.size % small.size == 0:
            probes = _rounded(small, large)[:: max(small.size // 8, 1)]
            if np.isin(probes, _rounded(large, small)).mean() > 0.5:
                missing &= ~np.isin(_rounded(weight, other), _rounded(other, weight))
    return bool(missing.any())


def weights(parting: Parting) -> First | None:
    this, other = parting.this, parting.other
    theirs = layer_weights(other)
    for weight, reader in layer_weights(this):
        twin = parting.names.get(weight)
        if twin is not None and twin.shape == weight.shape and not agrees(compare(weight, twin, parting.tolerance)):
            first = parting.first(reader, parting.names.get(reader, other.step), "weights", "weight", name=weight.name)
            first.weights = compare(*((weight, twin) if this.letter == "A" else (twin, weight)), parting.tolerance)
            return first
        if is_foreign(weight, other.side.trace.parameters):
            partner = next((step for each, step in theirs if each.size == weight.size), other.step)
            return parting.first(reader, partner, "weights", "weight-foreign", name=weight.name)
    return None


def misplaced_weights(parting: Parting) -> First | None:
    """Both runs own the weights, but put the same values through different ones, or through one transposed."""
    this, other = parting.this, parting.other
    layers = ("linear", "product", "embedding")
    if kind(this.step) not in layers or kind(other.step) not in layers or not parting.shares_an_operand():
        return None
    x, y = (next((w for w, _ in layer_weights(branch) if len(w.shape) > 1), None) for branch in (this, other))
    if x is None or y is None:
        return None
    if x.size != y.size:  # one may be a part of the other
        apart = y.size % x.size == 0 and x.shape[-1] == y.shape[-1] and is_foreign(x, [y])
        return (
            parting.first(this.step, other.step, "weights", "weight-other", name=x.name, theirs=y.name)
            if apart
            else None
        )
    ours, theirs = _matrix(this), _matrix(other)
    if ours is None or theirs is None or parting.tolerance.grown.agree(ours, theirs):
        return None
    reason = "weight-transposed" if parting.tolerance.grown.agree(ours, theirs.T) else "weight-other"
    return parting.first(this.step, other.step, "weights", reason, name=x.name, theirs=y.name)


def _matrix(branch: Branch) -> Array | None:
    """A layer's weight as (outputs, inputs)."""
    for source, axes in ops.wiring(branch.step).values():
        if source not in branch.side.activations and len(axes) == 2:
            return read(source) if axes[0] == len(branch.step.shape) - 1 else read(source).T
    return None
