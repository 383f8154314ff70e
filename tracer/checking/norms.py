"""That each norm takes its statistics from the features of one token, with the biased variance."""

from collections.abc import Iterator

from ..core.step import Step
from ..mistakes.report import Phrase, Verdict
from ..read.norms import Norm, Pool, find_norms, number_in
from .case import Case
from .owners import LOST, Owner


def _is_one_wide_token(owner: Owner, pool: Pool) -> bool:
    """Whether the features of several tokens were put end to end on the last axis, as when patches are merged."""
    row = owner.place.reshape(-1, owner.place.shape[-1])[0]
    return pool.axes == (owner.place.ndim - 1,) and len(set(row)) < len(row)


def _is_root(step: Step) -> bool:
    return step.op in ("sqrt", "rsqrt") or (step.op == "pow" and abs(number_in(step) or 0) == 0.5)


def _judge(case: Case, norm: Norm) -> Iterator[Verdict]:
    owner = case.owners.get(norm.input)
    if owner is None and norm.input in case.given:
        yield Verdict("not-checked", "norm", Phrase("skip.tokens"))
    if owner is None or owner.is_paired:
        return
    has_positions = bool((owner.place >= 0).any())
    for pool in norm.pools:
        samples, positions = owner.varies(pool.axes)
        if samples or (positions and not _is_one_wide_token(owner, pool)):
            case.blamed.update(each.step for each in norm.pools)
            over = Phrase("over.positions" if positions else "over.samples")
            phrase = Phrase("norm-across", over=over, axes=list(pool.axes), shape=norm.input.shape)
            why = None if has_positions else Phrase("remark.batch-norm")
            yield Verdict(
                "remark" if why else "finding", "norm", phrase, pool.step, Phrase("mend.norm-across"), why_remark=why
            )
            break
    if norm.unbiased:
        count = norm.input.size // norm.spread.step.size
        phrase = Phrase("norm-unbiased", count=count, less=count - 1, ratio=(1 - 1 / count) ** 0.5)
        yield Verdict("finding", "norm", phrase, norm.unbiased, Phrase("mend.norm-unbiased"))
    is_variance = norm.mean is not None and norm.spread.step.op in ("var", "var_mean", "mean", "sum")
    if is_variance and not any(_is_root(step) for step in norm.steps):
        yield Verdict("finding", "norm", Phrase("norm-no-root"), norm.steps[-1])
    if (owner.sample == LOST).any() or (owner.place == LOST).any():
        yield Verdict("not-checked", "norm", Phrase("skip.tokens"))
    else:
        yield Verdict("passed", "norm", Phrase("pass.norm"))


def check_norms(case: Case) -> Iterator[Verdict]:
    for norm in find_norms(case.trace):
        yield from _judge(case, norm)
