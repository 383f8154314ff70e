"""A step's recipe: how any one of its cells is computed, as JSON. docs/explain.md describes the format."""

import math
from typing import Any

from ..core.step import Step
from ..core.values import is_float, limits_of
from .formula import Expr, formula
from .kinds import Cell, Unsupported
from .lookup import FAULTS, arguments, axes_over, is_modelled, kind_of, wiring

Recipe = dict[str, Any]


def _why_not(step: Step) -> Recipe | None:
    kind = kind_of(step)
    if step.phase != "forward":
        return {"why": "gradient" if step.role == "gradient" else "optimiser"}
    if step.op == "update":
        return {"why": "update"}
    if step.role in ("input", "parameter", "buffer", "constant"):
        return {"why": step.role, "given": True}
    if kind.name in ("creation", "random") and kind.cell is None:
        return {
            "why": "empty" if "empty" in step.op else "random" if kind.name == "random" else "literal",
            "given": True,
        }
    if kind.cell is None or step.role != "op":
        return {"why": "unknown"}
    if any("complex" in each.dtype for each in (step, *step.sources)):
        return {"why": "complex"}
    return None if is_modelled(step) else {"why": "form"}


def _tolerance(cell: Cell) -> Expr:
    """A few roundings of the largest number that took part, in the coarsest type that it passed through.

    Half-precision kernels work in float32 and round once. The others round at every addition of a long sum.
    """
    step = cell.step
    if not is_float(step.dtype):
        return 0
    spacing, smallest, _ = limits_of(step.dtype)
    if kind_of(step).name in ("movement", "mask", "embedding") and {s.dtype for s in step.sources} == {step.dtype}:
        roundings = 1.0  # of a number in the code that is written into the tensor
    elif spacing > 1e-6:
        roundings = 2.0
    else:
        operands = [use.step.size // max(step.size, 1) for use in cell.wiring.values()]
        roundings = 32 + math.sqrt(max(operands, default=0)) / 4
    text = "share * (abs(result) + scale) + floor"
    floor = smallest * (spacing if step.dtype == "float16" else 1)  # the others may flush tiny numbers to 0
    return formula(text, share=roundings * spacing, scale=cell.scale, floor=floor)


def _largest(dtype: str) -> float | None:
    """Past this, a result rounds to infinity: the type's largest number and half a step more."""
    if not is_float(dtype) or dtype == "float64":
        return None
    spacing, _, largest = limits_of(dtype)
    return largest * (1 + spacing / 4)


def recipe(step: Step) -> Recipe:
    """The lines that compute a cell and the tolerance for checking them, or why there are none."""
    step = step.origin
    if why := _why_not(step):
        return why
    kind = kind_of(step)
    cell = Cell(step, arguments(step), wiring(step), axes_over(step))
    assert kind.cell is not None
    try:
        cell.let("result", kind.cell(cell))
    except FAULTS as fault:
        return {"why": str(fault) if isinstance(fault, Unsupported) else "form"}
    return {"lines": cell.lines, "tolerance": _tolerance(cell), "largest": _largest(step.dtype)}
