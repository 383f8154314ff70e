"""Why a model raised, as far as its exception, its line and the recorded shapes settle it."""

import math
import re
from collections.abc import Iterator, Sequence

from .. import graph, ops
from ..core.contents import Failure
from ..core.step import Source, Step, shape_text, steps_in
from ..core.trace import Trace
from ..ops import Trait
from .mismatch import Mismatch, find_mismatch
from .misuse import misuses
from .reason import Reason, operand_name

Shape = tuple[int, ...]
_OF_AXES = re.compile("number of dimensions|match the broadcast shape")


def _broadcast(a: Shape, b: Shape) -> Shape | None:
    pairs = list(zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b, strict=True))
    return tuple(map(max, pairs)) if all(x == y or 1 in (x, y) for x, y in pairs) else None


def _multiply(left: Shape, right: Shape) -> bool:
    """Return whether two stacks of matrices can be multiplied."""
    return min(len(left), len(right)) > 1 and left[-1] == right[-2] and _broadcast(left[:-2], right[:-2]) is not None


def _turned(shape: Shape) -> Shape:
    return (*shape[:-2], *shape[:-3:-1])


def _product(failed: Step) -> Iterator[Reason]:
    """Yield the changes after which the shapes of a failed matrix product would fit."""
    *_, left, right = steps_in(ops.arguments(failed))
    moved = right.origin
    fields: dict[str, object] = {"left": operand_name(left, failed), "left_shape": shape_text(left)}
    if _multiply(left.shape, _turned(right.shape)):
        yield Reason("transpose", {"name": operand_name(right, failed)})
    if ops.kind(moved) == "movement" and not ops.has(moved, Trait.RESHAPES) and len(moved.sources) == 1:
        before = moved.sources[0]
        if sorted(before.shape) == sorted(moved.shape) and _multiply(left.shape, _turned(before.shape)):
            fields |= {"name": operand_name(before, moved), "op": moved.op, "wanted": _turned(before.shape)}
            key = "reversed" if moved.shape == before.shape[::-1] else "other-axes"
            yield Reason(key, fields | {"before": before.shape, "after": moved.shape}, moved)
    if _multiply(right.shape, left.shape):
        yield Reason("order", {})


def _is_mask(step: Step) -> bool:
    """Return whether a step holds booleans, or is made from them cell by cell."""
    made_from = graph.ancestors([step.origin], lambda each: ops.kind(each) in ("elementwise", "movement", "mask"))
    return any(each.dtype == "bool" for each in made_from) and not any(map(_is_product, made_from))


def _is_product(step: Step) -> bool:
    return ops.kind(step) in ("product", "linear", "softmax", "embedding")


def _mask_and_scores(step: Step) -> tuple[Step, Shape] | None:
    """Return the mask that a step applies to scores, and the shape of those scores."""
    if ops.kind(step) == "attention":
        match ops.arguments(step):
            case {"attn_mask": Step() as mask, "query": Step() as query, "key": Step() as key}:
                return mask, (*query.shape[:-1], *key.shape[-2:-1])
    if ops.kind(step) == "mask" or ops.has(step, Trait.ADDS | Trait.SUBTRACTS):
        given = list(steps_in((step.args, step.kwargs)))
        masks = [each for each in given if _is_mask(each)]
        for each in (each for each in given if masks and each not in masks):
            made_from = graph.ancestors([each.origin], lambda step: not _is_product(step))
            if any(ops.kind(source) == "product" for source in made_from):
                return masks[0], each.shape
    return None


def surplus_mask_axes(steps: Sequence[Step]) -> Iterator[tuple[Reason, int]]:
    """Yield each mask with more axes than its scores, and how many times as many numbers broadcasting makes of them."""
    for step in steps:
        if len({len(each.shape) for each in step.sources}) > 1 and (found := _mask_and_scores(step)):
            mask, scores = found
            if len(mask.shape) > len(scores) and (grown := _broadcast(mask.shape, scores)) and math.prod(scores):
                fields = {"mask": mask.shape, "scores": scores, "grown": grown, "rank": len(scores)}
                first = _first_with_more_axes(mask.origin, len(scores))
                blamed = first if first.role == "op" else step
                yield (
                    Reason("mask-axes", fields | {"found": len(mask.shape)}, blamed),
                    math.prod(grown) // math.prod(scores),
                )


def _first_with_more_axes(mask: Step, rank: int) -> Step:
    return graph.chain(mask, lambda step: next((each for each in step.sources if len(each.shape) > rank), None))[-1]


def _grown_by_mask(failure: Failure, mismatch: Mismatch | None) -> Iterator[Reason]:
    """Yield a mask with too many axes, if the axes or the numbers that it added are what the failing step refuses."""
    failed = failure.step
    for reason, factor in surplus_mask_axes([*graph.ancestors(failed.sources), failed]):
        sizes = [size.size for size in mismatch.sizes] if mismatch else []
        if mismatch and mismatch.rule == "reshape":
            sizes = [each for each in mismatch.numbers if isinstance(each, int)]
        has_the_axes = any(len(each.shape) == reason.fields["found"] for each in failed.sources)
        if (sizes and max(sizes) == factor * min(sizes)) or (has_the_axes and _OF_AXES.search(failure.message)):
            yield reason


def _reasons(trace: Trace, failure: Failure, earlier: Sequence[Source]) -> Iterator[Reason]:
    failed, mismatch = failure.step, find_mismatch(failure.step, failure.message)
    of_shapes = failure.type in ("RuntimeError", "IndexError") and not ops.has(failed, Trait.RAISES)
    if of_shapes:
        yield from _grown_by_mask(failure, mismatch)
    if mismatch and ops.has(failed, Trait.MATMUL):
        yield from (each._replace(fields=each.fields | {"sizes": mismatch}) for each in _product(failed))
    if mismatch and (found := _mask_and_scores(failed)) and not _broadcast(found[0].shape, found[1]):
        yield Reason("mask-shape", {"sizes": mismatch, "mask": found[0].shape, "scores": found[1]})
    if mismatch:
        yield Reason(mismatch.rule, {"sizes": mismatch})
    recorded = dict.fromkeys(step.source for step in reversed(trace.nodes) if step.source)
    yield from misuses(trace, failure, earlier or list(recorded))


def find_reason(trace: Trace, earlier: Sequence[Source] = ()) -> Reason | None:
    """Return why a trace failed, or None if that is not known. `earlier` are lines before the failing one."""
    try:
        return next(_reasons(trace, trace.failure, earlier), None) if trace.failure else None
    except ops.FAULTS:  # the operation was given something that its entry does not foresee
        return None
