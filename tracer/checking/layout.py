"""Whether the inputs are sequence-first. Attention alone cannot say, since its layout may be the mistake."""

from collections.abc import Iterable
from dataclasses import replace

from torch import Tensor

from ..mistakes.report import Phrase, Verdict
from .case import Case
from .experiments import mixes_samples
from .owners import varies
from .positions import find_signals
from .sources import Source, input_steps, mask_makers

_FIRST, _SECOND = (True, False), (False, True)  # which of the input's two axes something varies along
_PAIR, _SHORT = 2, 4


def _by_shapes(case: Case, companions: Iterable[str | int]) -> bool | None:
    """A source and a target have as many samples as each other, and lengths have a number for each sample."""
    shapes = [source.shape[:2] for source in case.sources if source.may_turn]
    agree = [len({shape[axis] for shape in shapes}) == 1 for axis in (0, 1)]
    if agree[0] != agree[1]:
        return agree[1]
    rows, columns = shapes[0]
    for item in (case.inputs.get(str(name)) for name in companions):
        if isinstance(item, Tensor) and rows != columns and item.shape in ((rows,), (columns,), (columns, rows)):
            return len(item) == columns
    return None


def _by_results(case: Case) -> bool | None:
    """A result that keeps just one of the two axes has a row for each sample."""
    for owner in (case.owners[step] for step in case.outputs if step in case.owners):
        kept = owner.varies(range(owner.sample.ndim))
        if kept in (_FIRST, _SECOND) and not owner.is_paired:
            return kept == _SECOND
    return None


def _is_sequence_first(case: Case, turned: Case, first: Source) -> bool | None:
    """None where all agrees with it, but would also agree with batch-first data that is read the wrong way."""
    if (vote := _by_shapes(case, case.subject.padding.values())) is not None:
        return vote
    if not case.grids:
        return mixes_samples(case) and not mixes_samples(turned)
    directions = {(varies(grid.keys[0], (1,)), varies(grid.keys[1], (1,))) for grid in case.grids}
    is_scrambled = any("scrambled" in step.marks for step in case.trace.nodes)
    if not is_scrambled and (_SECOND in directions or _FIRST not in directions):
        return False
    of_masks = set(mask_makers(case.attentions))
    vote = _by_shapes(case, (name for name, step in input_steps(case.trace).items() if step in of_masks))
    if vote is not None:
        return vote
    for signal in find_signals(case):
        if (signal.by_sample, signal.by_position) == _FIRST:
            return None
        if (signal.by_sample, signal.by_position) == _SECOND:  # one of the two is wrong; most often it is attention
            return _FIRST in directions and bool(of_masks) and first.samples > first.length
    vote = _by_results(case) if min(first.shape[:2]) > 1 else None
    return vote if vote is not None or _FIRST in directions else False


def _doubt(case: Case, first: Source) -> Verdict:
    """A finding only for the usual slip: torch's default layout, no mask, and a first axis too short for a sentence."""
    product = case.attentions[0].product
    is_default = product.call is not None and product.call.settings.get("batch_first") is False
    is_short = first.samples <= _PAIR or first.samples <= _SHORT < first.length
    is_slip = is_default and is_short and not mask_makers(case.attentions)
    phrase = Phrase("layout", name=first.name, first=first.samples, second=first.length)
    return Verdict("finding" if is_slip else "remark", "batch-leak", phrase, product, Phrase("mend.layout"))


def settle_layout(case: Case) -> tuple[Case, list[Verdict]]:
    """The case is read as batch-first so far. It comes with a verdict if the choice is in doubt."""
    first = next((source for source in case.sources if source.may_turn), None)
    if first is None:
        return case, []
    turned = replace(case, sources=[source.turned() for source in case.sources])
    vote = _is_sequence_first(case, turned, first)
    is_odd = vote is None and first.samples < first.length
    return case if vote is False else turned, [_doubt(case, first)] if is_odd else []
