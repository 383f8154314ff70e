"""Activation functions, recognised by their values, so that one written out by hand has the name of torch's own."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .. import ops
from ..core.step import Step
from ..core.values import Array, is_float, widen
from ..graph import chain
from .computation import Computation, drops, factor_of
from .rounding import rounding

_SAMPLE = 4096  # cells


def _sigmoid(x: Array) -> Array:
    return np.asarray((1 + np.tanh(x / 2)) / 2)


_KNOWN: dict[str, Callable[[Array], Array]] = {
    "ReLU": lambda x: np.maximum(x, 0),
    "ReLU²": lambda x: np.maximum(x, 0) ** 2,
    "GELU": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "GELU (tanh)": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "QuickGELU": lambda x: x * _sigmoid(1.702 * x),
    "SiLU": lambda x: x * _sigmoid(x),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
}


@dataclass(eq=False)
class Curve:
    """The steps that turn each number of a tensor into another, with nothing else to go on."""

    input: Step
    steps: list[Step]

    @property
    def output(self) -> Step:
        return self.steps[-1]

    @cached_property
    def points(self) -> tuple[Array, Array]:
        """Some of the numbers that go in, and what comes out for them."""
        first = next(each for each in self.steps[0].sources if each.size == self.input.size)  # in the layout it reads
        x, y = (widen(np.asarray(each.value).reshape(-1)[:_SAMPLE]) for each in (first, self.output))
        return x, y

    @cached_property
    def known_name(self) -> str | None:
        x, y = self.points
        errors = {name: np.abs(function(x) - y).max() for name, function in _KNOWN.items()}
        best = min(errors, key=errors.__getitem__)
        return best if errors[best] <= rounding(self.output.dtype) * np.abs(y).max() else None

    @property
    def name(self) -> str:
        return self.known_name or self.output.op

    @property
    def is_activation(self) -> bool:
        """Whether it is a known function, or one operation whose points lie on no straight line."""
        return bool(self.known_name) or (len(self.steps) == 1 and abs(np.corrcoef(*self.points)[0, 1]) < 0.999)


def find_curves(run: Computation) -> list[Curve]:
    """Return each activation function that is the only reader of its input."""
    roots: dict[Step, Step] = {}
    curves: dict[Step, list[Step]] = {}
    for unit in run.units:
        starts = {roots.get(each, each) for each in run.operands(unit)}
        if len(starts) == 1 and ops.kind(unit) in ("elementwise", "mask") and unit not in run.norms:
            (start,) = starts
            only_scales = factor_of(unit) is not None and run.readers(start) == [unit]
            if unit.size == start.size and not only_scales and all(each.size == 1 for each in run.side_inputs(unit)):
                roots[unit] = start
                curves.setdefault(start, []).append(unit)
    found = (Curve(start, steps) for start, steps in curves.items() if set(run.readers(start)) <= set(steps))
    real = (each for each in found if is_float(each.input.dtype) and is_float(each.output.dtype))
    return [each for each in real if each.input.size > 1 and each.is_activation]


def is_projection(run: Computation, unit: Step) -> bool:
    """Return whether a unit is the result of a layer with weights, after its bias or a dropout."""

    def before(step: Step) -> Step | None:
        goes_on = (ops.has(step, ops.Trait.ADDS) or drops(step)) and len(run.operands(step)) == 1
        return run.operands(step)[0] if goes_on else None

    return run.is_layer(chain(unit, before)[-1])
