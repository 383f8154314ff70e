"""`dropout`: a run drops values."""

from collections.abc import Iterator

from ... import ops
from ...compare import Comparison, Difference, Divergence, Side, read
from ...core.step import Step
from ...read.computation import drops
from ..cause import Cause, Stage, causes


def against(comparison: Comparison) -> Iterator[Cause]:
    return causes("dropout", Stage.CHANCE, map(_dropped, comparison.first_pairs + comparison.divergences()))


def _is_masked_at_random(side: Side, step: Step) -> bool:
    return ops.kind(step) in ("elementwise", "mask") and "random" in map(ops.kind, side.side_inputs(step))


def _dropped(at: Divergence) -> Difference | None:
    step, side = at.this.step, at.this.side
    by_hand = _is_masked_at_random(side, step)
    if not (drops(step) or by_hand):
        return None
    partner, before = at.names.get(step, at.other.step), side.sources(step)
    is_recorded = [each.shape for each in before] == [step.shape] and step.stored and before[0].stored
    if ops.kind(step) == "attention" or not is_recorded:
        return at.between(step, partner, "dropout-fused") if drops(step) else None
    zeroed = int(((read(step) == 0) & (read(before[0]) != 0)).sum())
    if by_hand and not zeroed:
        return None
    reason = "dropout-both" if drops(partner) or _is_masked_at_random(at.other.side, partner) else "dropout"
    return at.between(step, partner, reason, count=f"{zeroed:,}", total=f"{step.size:,}")
