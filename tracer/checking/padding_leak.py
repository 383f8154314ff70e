"""The experiments on padding: neither what it holds nor how much of it there is may change a result."""

from functools import partial

import numpy as np

from ..core.step import Step
from ..core.values import Array, is_float
from ..mistakes.report import Phrase, Verdict
from .case import Case
from .experiments import Guard, Moved, Stillness, culprit, gap_in, has_nan, outcome_of, verdict_on
from .masks import why_padded
from .owners import LOST, NOBODY, POOLED, Owner, batches
from .padding import Padding
from .replay import kind, operands, upstream, values
from .sources import input_steps
from .subject import Swaps


def _other_vectors(case: Case, padding: Padding, guard: Guard) -> Moved | Stillness:
    """Change the vectors that padded ids become. The ids must stay, since a mask may be made from them.

    Zeros stay too: a model may count on `padding_idx`. So the change is made where they first become something else.
    """
    random, swaps, reached = np.random.default_rng(1), [], set[Step]()
    for step, owner in case.owners.items():
        if not reached.isdisjoint(operands(step)):
            reached.add(step)
        elif (
            is_float(step.dtype) and step in case.learned and not owner.is_paired and "reconstructed" not in step.marks
        ):
            cells, old = case.look_up(padding.source, padding.hidden, owner.sample, owner.place), values(step)
            if size := abs(old).max(where=cells, initial=0):
                swaps.append((old, old + cells * size * random.standard_normal(step.shape)))
                reached.add(step)
    mode = Swaps(swaps)
    other = case.subject.run(case.inputs, swaps=mode)
    return "raises" if other.failure else "unrepeatable" if mode.waiting else culprit(case, other, guard)


def _without_padding(case: Case, padding: Padding) -> Moved | None:
    """Cut the batch to its shortest sample, whose pooled results must stay. A sum over the padded length does not."""
    source, lengths = padding.source, (~padding.hidden).sum(1)
    length = int(lengths.min(where=lengths > 0, initial=source.length))
    whole = (padding.hidden == (np.arange(source.length) >= length)).all(1)
    if length == source.length or not whole.any() or source.samples not in batches(case.sources):
        return None

    def guard(owner: Owner) -> Array:
        row = case.row_of(source, owner.sample)
        cells: Array = (row >= 0) & whole[row] & (owner.place < 0) & (owner.place < 0).all()
        return cells

    if not any(guard(case.owners[step]).any() for step in case.outputs if step in case.owners):
        return None
    other = case.subject.run(padding.cut(case.inputs, length))
    moved = None if other.failure else culprit(case, other, guard)  # a model may take one length only
    if not isinstance(moved, Moved) or moved.gap < 1e-3 * abs(values(moved.step)).max():  # other shapes round otherwise
        return None
    is_random = gap_in(moved.step, case.subject.run(case.inputs, reseed=1), np.array(True))
    return None if is_random else moved


def _keeps_only_padding(case: Case, padding: Padding, step: Step) -> bool:
    """Return whether all that the step holds of some sample is padding, although that sample has real tokens."""
    source, owner = padding.source, case.owners.get(step)
    if owner is None:
        return False
    is_padding = case.look_up(source, padding.hidden, owner.sample, owner.place)
    rows = np.broadcast_to(case.row_of(source, owner.sample), is_padding.shape)
    return not padding.hidden[np.setdiff1d(rows[is_padding], rows[~is_padding])].all()


def _picked(case: Case, padding: Padding) -> Verdict | None:
    """Judge a model that picks a padded position for its result, as `x[:, -1]` does. No experiment watches those."""
    source, loses = padding.source, partial(_keeps_only_padding, case, padding)
    of_ids = case.after([input_steps(case.trace)[source.name]]) - case.learned
    lookups = (x for x in case.live if kind(x) == "movement" and x in case.learned and of_ids & set(operands(x)))
    if source.vocabulary and any(map(loses, lookups)):  # our own ids and lengths may be to blame
        return Verdict("not-checked", "padding-leak", Phrase("skip.picked", name=source.name))
    ends = [step for step in case.outputs if step in case.owners]
    if not ends or not all(map(loses, ends)):
        return None
    step = next(filter(loses, upstream(ends, loses)))
    if padding.is_invented or step in case.after(case.blamed):
        why = "no-padding" if padding.is_invented else "mend-first"
        return Verdict("not-checked", "padding-leak", Phrase(f"skip.{why}", name=source.name))
    phrase = Phrase("picked", name=source.name, why=why_padded(padding))
    return Verdict("finding", "padding-leak", phrase, step, Phrase("mend.picked"))


def check_padding(case: Case, padding: Padding) -> Verdict:
    source = padding.source
    if not padding.hidden.any():
        return Verdict("not-checked", "padding-leak", Phrase("skip.no-padding", name=source.name))
    if picked := _picked(case, padding):
        return picked
    empty = np.asarray(padding.hidden.all(1))

    def guard(owner: Owner) -> Array:
        row = case.row_of(source, owner.sample)
        is_shared = (owner.sample == NOBODY) & (row >= 0)  # the one sample beside a larger batch
        is_followed = (owner.sample >= 0) | (is_shared & (case.is_of(source, owner.place) | (owner.place == POOLED)))
        cells: Array = is_followed & ~((row >= 0) & empty[row]) & (owner.place != LOST)
        return cells & ~case.is_padding(owner.sample, owner.place)

    outcome: Moved | Stillness
    if has_nan(case):
        outcome = "mend-first"
    elif source.vocabulary:
        outcome = _other_vectors(case, padding, guard)
    else:
        outcome = outcome_of(case, {source: padding.hidden}, guard)
    if outcome in ("still", "tokens"):
        outcome = _without_padding(case, padding) or outcome
    return verdict_on(case, "padding-leak", outcome, name=source.name, why=why_padded(padding))
