"""A norm that takes its statistics from more than one token, or with the wrong variance."""

from collections.abc import Iterator

from .. import ops
from ..core.step import Step
from ..ops import Trait
from ..read.norms import Norm, Pool, find_norms, number_in
from ..read.sequences.cells import LOST, Tokens
from .case import Case
from .finding import Finding, Phrase, found, not_checked, passed


def _is_one_wide_token(cells: Tokens, pool: Pool) -> bool:
    """Return whether several tokens were put end to end on the last axis, as when patches are merged."""
    row = cells.place.reshape(-1, cells.place.shape[-1])[0]
    return pool.axes == (cells.place.ndim - 1,) and len(set(row)) < len(row)


def _is_root(step: Step) -> bool:
    return ops.has(step, Trait.ROOT) or (ops.has(step, Trait.POWER) and abs(number_in(step) or 0) == 0.5)


def _across_tokens(norm: Norm, cells: Tokens) -> Iterator[Finding]:
    for pool in norm.pools:
        samples, positions = cells.varies(pool.axes)
        if samples or (positions and not _is_one_wide_token(cells, pool)):
            over = Phrase("check.over.positions" if positions else "check.over.samples")
            finding = found("norm", "norm-across", pool.step, over=over, axes=list(pool.axes), shape=norm.input.shape)
            finding.spoils = [each.step for each in norm.pools]
            yield finding if (cells.place >= 0).any() else finding.as_remark("batch-norm")
            return


def alone(case: Case) -> Iterator[Finding]:
    for norm in find_norms(case.trace):
        cells = case.tokens.get(norm.input)
        if cells is None and norm.input in case.given:
            yield not_checked("norm", "tokens")
        if cells is None or cells.is_paired:
            continue
        yield from _across_tokens(norm, cells)
        if norm.unbiased:
            count = norm.input.size // norm.spread.step.size
            yield found(
                "norm", "norm-unbiased", norm.unbiased, count=count, less=count - 1, ratio=(1 - 1 / count) ** 0.5
            )
        if norm.mean and ops.kind(norm.spread.step) == "reduction" and not any(map(_is_root, norm.steps)):
            yield found("norm", "norm-no-root", norm.steps[-1])
        is_lost = (cells.sample == LOST).any() or (cells.place == LOST).any()
        yield not_checked("norm", "tokens") if is_lost else passed("norm")
