"""The diagram's levels as the page's data. The script lays them out."""

from typing import Any

from .. import ops
from ..analysis.attention import Attention
from ..analysis.diagram import Box, Level, levels
from ..core.step import Step
from ..core.trace import Trace


def _tone(box: Box, attending: set[Step]) -> str:
    """Its colour, from what it does."""
    kinds = {ops.kind_of(step).name for step in box.inside}
    if not attending.isdisjoint(box.inside):
        return "block" if "norm" in kinds or sum(step.op == "add" for step in box.inside) > 1 else "attention"
    return next((kind for kind in ("embedding", "linear", "norm") if kind in kinds), "plain")


def _label(trace: Trace, level: Level) -> str:
    call = level.call
    if call is None:
        return ""
    if call.parent is None:
        return call.name if call.module else trace.modules[""].type + call.name
    return call.name.removeprefix(f"{call.parent.module}.")


def level_data(trace: Trace, attention: list[Attention]) -> list[dict[str, Any]]:
    found = levels(trace)
    numbers = {level.call: number for number, level in enumerate(found) if level.call}
    attending = {step for each in attention for step in (each.product, each.softmax, each.context) if step}
    labels = {box.call: f"{box.group.name}.{box.label}" for level in found for box in level.boxes if box.group}

    def box_data(box: Box) -> dict[str, Any]:
        opens = numbers.get(box.call) if box.call else None
        return {
            "kind": box.kind,
            "label": box.label,
            "detail": box.detail,
            "tone": _tone(box, attending),
            "group": box.group and box.group.name,
            "step": box.step and box.step.index,
            "level": opens,
            "holds": [step.index for step in box.inside] if opens is None else [],
        }

    def data(level: Level) -> dict[str, Any]:
        places = {box: place for place, box in enumerate(level.boxes)}
        arrows = [
            {"from": places[arrow.source], "to": places[arrow.target], "kind": arrow.kind, "minor": arrow.is_minor}
            | {"step": arrow.steps[0].index, "more": len(arrow.steps) - 1}
            for arrow in level.arrows
        ]
        return {
            "name": level.call.name if level.call else "*",
            "label": (level.call and labels.get(level.call)) or _label(trace, level),
            "boxes": [box_data(box) for box in level.boxes],
            "arrows": arrows,
            "aside": [step.index for step in level.aside],
        }

    return [data(level) for level in found]
