"""Change something that must not matter, run again, and find the first step at which it does."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from ..analysis.findings import Phrase, Verdict
from ..core.step import Step
from ..core.trace import Trace
from ..core.values import Array, is_float
from .case import Case
from .masks import why_padded
from .owners import LOST, Owner
from .padding import Padding
from .probe import changed
from .replay import kind, upstream, values
from .sources import Source

Guard = Callable[[Owner], Array]  # the cells that must not change
_ROUNDING = {"float64": 1e-10, "float32": 3e-5, "float16": 4e-3}  # of the largest cell; any other type: 3e-2
# Nothing moved, or else why the experiment shows nothing: a key of `skip` in the catalogue.
Stillness = Literal["still", "tokens", "no-tokens", "one-sample", "mend-first", "raises", "unrepeatable"]


class Moved(NamedTuple):
    step: Step
    gap: float


def _gap(step: Step, other: Trace, cells: Array) -> float:
    """The largest change among these cells, or 0 if rounding could have made it."""
    twin = other.get(step.name)
    if twin is None or twin.shape != step.shape or step.stored is None or twin.stored is None:
        return 0.0
    before, after = values(step), values(twin)
    known = np.isfinite(before) & np.isfinite(after) & (abs(before) < 6e4)  # not a mask's fill
    gap = float(abs(np.where(known, before, 0) - np.where(known, after, 0)).max(where=cells, initial=0))
    return gap if gap > _ROUNDING.get(step.dtype, 3e-2) * abs(before).max(where=known, initial=0) else 0.0


def _culprit(case: Case, other: Trace, guard: Guard) -> Moved | Stillness:
    """The step at which a change enters guarded cells and from which it goes on to an output."""

    def cells(step: Step) -> Array | None:
        owner = case.owners.get(step)
        found = guard(owner) if owner and not owner.is_paired and is_float(step.dtype) else None
        return found if found is not None and found.any() else None

    gaps: dict[Step, float | None] = {}  # None for a step that has no guarded cell

    def passes_on(step: Step) -> bool:
        found = cells(step)
        gaps[step] = None if found is None else _gap(step, other, found)
        return gaps[step] != 0 and step in case.owners

    ends = [step for step in case.outputs if cells(step) is not None] or case.outputs
    moved = [Moved(step, gap) for step in upstream(ends, passes_on) if (gap := gaps[step])]
    return moved[0] if moved else "still" if 0 in gaps.values() else "tokens"


def _has_nan(case: Case) -> bool:
    return any(step.summary and step.summary.nan for step in case.outputs)


def _outcome(case: Case, changes: dict[Source, Array], guard: Guard) -> Moved | Stillness:
    """`changes` has, for each source, the samples and positions that get other tokens."""
    random, inputs = np.random.default_rng(1), case.inputs
    for source, where in changes.items():
        inputs = changed(inputs, source, where, random)
    if _has_nan(case):
        return "mend-first"
    other = case.subject.run(inputs)
    return "raises" if other.failure else _culprit(case, other, guard)


def _verdict(case: Case, code: str, outcome: Moved | Stillness, **fields: object) -> Verdict:
    if isinstance(outcome, Moved):
        step = outcome.step
        if step in case.after(case.blamed):
            outcome = "mend-first"
        elif _gap(step, case.subject.run(case.inputs), np.array(True)):
            outcome = "unrepeatable"
        else:
            case.blamed.add(step)
            phrase = Phrase(f"moved.{code}", gap=outcome.gap, op=step.op, **fields)
            return Verdict("finding", code, phrase, step, Phrase(f"mend.moved.{code}"))
    if outcome == "still":
        return Verdict("passed", code, Phrase(f"pass.{code}", **fields))
    return Verdict("not-checked", code, Phrase(f"skip.{outcome}"))


def _other_sample(case: Case) -> Moved | Stillness:
    samples = max((source.samples for source in case.sources), default=0)
    if samples < 2:
        return "one-sample" if samples else "no-tokens"
    first = np.arange(samples)[:, None] == 0
    changes = {source: first.repeat(source.length, 1) for source in case.sources if source.samples == samples}
    return _outcome(case, changes, lambda owner: owner.sample > 0)


def mixes_samples(case: Case) -> bool:
    return isinstance(_other_sample(case), Moved)


def check_samples(case: Case) -> Verdict:
    return _verdict(case, "batch-leak", _other_sample(case))


def check_future(case: Case, source: Source, why: Phrase) -> Verdict:
    if source.length < 2:
        return Verdict("not-checked", "future-leak", Phrase("skip.one-position", name=source.name))
    cuts = np.linspace(source.length // 2, source.length - 1, source.samples).astype(int)  # one for each sample
    later = np.arange(source.length) >= cuts[:, None]

    def guard(owner: Owner) -> Array:
        earlier: Array = case.look_up(source, ~later, owner.sample, owner.place)
        return earlier & ~case.is_padding(owner.sample, owner.place)

    return _verdict(case, "future-leak", _outcome(case, {source: later}, guard), name=source.name, why=why)


def check_padding(case: Case, padding: Padding) -> Verdict:
    source = padding.source
    if not padding.hidden.any():
        return Verdict("not-checked", "padding-leak", Phrase("skip.no-padding", name=source.name))
    if padding.form == "id" or source.pad_id is not None:  # another token there would no longer be padding
        is_spoilt = not case.blamed.isdisjoint(
            step for each in case.attentions for step in (each.product, each.softmax)
        )
        phrase = Phrase("skip.mend-first") if is_spoilt else Phrase("pass.pad-id", name=source.name)
        return Verdict("not-checked" if is_spoilt else "passed", "padding-leak", phrase)
    filled = padding.hidden.mean(1) < 1

    def guard(owner: Owner) -> Array:
        is_followed = (owner.sample >= 0) & (owner.place != LOST) & filled[np.clip(owner.sample, 0, len(filled) - 1)]
        cells: Array = is_followed & ~case.is_padding(owner.sample, owner.place)
        return cells

    outcome = _outcome(case, {source: padding.hidden}, guard)
    return _verdict(case, "padding-leak", outcome, name=source.name, why=why_padded(padding))


def _is_weight(case: Case, drawn: Step) -> bool:
    """Whether a layer takes these random numbers for its weight, as one does that is built inside `forward`."""
    if drawn in case.given or drawn in case.learned:
        return False
    made = case.after([drawn]) - case.given - case.learned
    layers = (step for step in case.live if kind(step) in ("linear", "embedding", "convolution"))
    return any(not made.isdisjoint(layer.sources) for layer in layers)


def check_randomness(case: Case) -> Iterator[Verdict]:
    """Two runs in eval mode with different seeds."""
    subject, everything = case.subject, np.array(True)
    is_eval = not any(module.training for module in subject.model.modules())
    first = case if is_eval else Case(subject, case.inputs, subject.run(case.inputs, train=False), case.sources)
    second = subject.run(case.inputs, reseed=1, train=False)
    if first.trace.failure or second.failure:
        yield Verdict("not-checked", "dropout", Phrase("skip.eval-raises"))
        return
    if _has_nan(first):
        yield Verdict("not-checked", "dropout", Phrase("skip.mend-first"))
        return
    moved = upstream(first.outputs, lambda step: bool(_gap(step, second, everything)) or not is_float(step.dtype))
    # The reconstructed steps before a fused kernel do not change, so it is the kernel that is found.
    drawn = (step for step in moved if step.role != "input" and kind(step) != "creation")  # `empty` holds anything
    step = next((step for step in drawn if _gap(step, second, everything)), None)
    if step is None:
        yield Verdict("passed", "dropout", Phrase("pass.dropout"))
        return
    key = "dropout" if kind(step) == "dropout" else "dropout-kernel" if kind(step) == "attention" else "random"
    if twin := case.trace.get(step.name):
        case.blamed.add(twin)
    code, key = ("weights", "fresh-layer") if _is_weight(first, step) else ("dropout", key)
    yield Verdict("finding", code, Phrase(key, op=step.op), step, Phrase(f"mend.{key}"))
