"""Change something that must not matter, run again, and find the first step at which it does."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch

from ..core.step import Step
from ..core.trace import Trace
from ..core.values import Array, is_float
from ..mistakes.report import Phrase, Verdict
from .case import Case
from .owners import LOST, Owner, among, batches
from .probe import changed
from .replay import kind, operands, upstream, values
from .sources import Source, input_steps

Guard = Callable[[Owner], Array]  # the cells that must not change
_ROUNDING = {"float64": 1e-10, "float32": 3e-5, "float16": 4e-3}  # of the largest cell; any other type: 3e-2
# Nothing moved, or else why the experiment shows nothing: a key of `skip` in the catalogue.
Stillness = Literal["still", "tokens", "no-tokens", "one-sample", "mend-first", "raises", "unrepeatable", "unchanged"]
_RUNS = 4  # the most runs, after the first, with a sequence cut into earlier and later tokens


class Moved(NamedTuple):
    step: Step
    gap: float


def gap_in(step: Step, other: Trace, cells: Array) -> float:
    """The largest change among these cells, or 0 if rounding could have made it."""
    twin = other.get(step.name)
    if twin is None or twin.shape != step.shape or step.stored is None or twin.stored is None:
        return 0.0
    before, after = values(step), values(twin)
    known = np.isfinite(before) & np.isfinite(after) & (abs(before) < 6e4)  # not a mask's fill
    gap = float(abs(np.where(known, before, 0) - np.where(known, after, 0)).max(where=cells, initial=0))
    return gap if gap > _ROUNDING.get(step.dtype, 3e-2) * abs(before).max(where=known, initial=0) else 0.0


def _is_comparable(step: Step, other: Trace) -> bool:
    twin = other.get(step.name)
    return twin is not None and twin.shape == step.shape and twin.stored is not None and step.stored is not None


def culprit(case: Case, other: Trace, guard: Guard, by_position: bool = True) -> Moved | Stillness:
    """The step at which a change enters guarded cells and from which it goes on to an output."""

    def cells(step: Step) -> Array | None:
        owner = case.owners.get(step)
        found = guard(owner) if owner and not owner.is_paired and is_float(step.dtype) else None
        return found if found is not None and found.any() else None

    gaps: dict[Step, float | None] = {}  # None for a step that has no guarded cell

    def passes_on(step: Step) -> bool:
        found = cells(step)
        gaps[step] = None if found is None else gap_in(step, other, found)
        return gaps[step] != 0 and step in case.owners

    def is_lost(step: Step) -> bool:
        """Return whether the step moved in cells that may or may not be guarded."""
        owner = case.owners.get(step)
        if owner is None or owner.is_paired or step in case.similarities:
            return False
        return bool(gap_in(step, other, (owner.sample == LOST) | ((owner.place == LOST) & by_position)))

    ends = [step for step in case.outputs if cells(step) is not None] or case.outputs
    moved = [Moved(step, gap) for step in upstream(ends, passes_on) if (gap := gaps[step])]
    # A lookup mixes no tokens. If it is the first to move, it picked other ones, as `x[ids.argmax()]` may.
    while by_position and moved and kind(moved[0].step) == "movement" and not _has_same_indices(moved[0].step, other):
        picked = case.after([moved[0].step])
        moved = [each for each in moved if each.step not in picked]
    if moved:
        return moved[0]
    is_still = any(gap == 0 and _is_comparable(step, other) for step, gap in gaps.items())
    return "still" if is_still and not any(map(is_lost, {*case.outputs, *gaps})) else "tokens"


def _has_same_indices(step: Step, other: Trace) -> bool:
    """Return whether the step's indices, if it has any, are the same in the other run."""
    indices = (each for each in operands(step) if "int" in each.dtype)
    return all(_is_comparable(x, other) and np.array_equal(values(x), values(other[x.name])) for x in indices)


def has_nan(case: Case) -> bool:
    return any(step.summary and step.summary.nan for step in case.outputs)


def outcome_of(case: Case, changes: dict[Source, Array], guard: Guard, by_position: bool = True) -> Moved | Stillness:
    """`changes` has, for each source, the samples and positions that get other tokens."""
    random, inputs = np.random.default_rng(1), case.inputs
    for source, where in changes.items():
        inputs = changed(inputs, source, where, random)
    if has_nan(case):
        return "mend-first"
    if all(torch.equal(inputs[source.name], case.inputs[source.name]) for source in changes):
        return "unchanged"
    other = case.subject.run(inputs)
    return "raises" if other.failure else culprit(case, other, guard, by_position)


def _worst(outcomes: Iterable[Moved | Stillness]) -> Moved | Stillness:
    """Return the first movement in a series of experiments, else the first doubt. One that changed nothing is none."""
    seen: list[Stillness] = []
    for outcome in outcomes:
        if isinstance(outcome, Moved):
            return outcome
        seen.append(outcome)
    return min(seen, key=lambda each: (each == "unchanged", each == "still"))


def verdict_on(case: Case, code: str, outcome: Moved | Stillness, **fields: object) -> Verdict:
    if isinstance(outcome, Moved):
        step = outcome.step
        if step in case.after(case.blamed):
            outcome = "mend-first"
        elif gap_in(step, case.subject.run(case.inputs), np.array(True)):
            outcome = "unrepeatable"
        else:
            case.blamed.add(step)
            phrase = Phrase(f"moved.{code}", gap=outcome.gap, op=step.op, **fields)
            return Verdict("finding", code, phrase, step, Phrase(f"mend.moved.{code}"))
    if outcome == "still":
        return Verdict("passed", code, Phrase(f"pass.{code}", **fields))
    return Verdict("not-checked", code, Phrase(f"skip.{outcome}"))


def _sample_outcomes(case: Case, batch: range) -> Iterator[Moved | Stillness]:
    """Change the first sample and watch the others, then the reverse."""

    def guard(watched: range, owner: Owner) -> Array:
        return among(owner.sample, watched)

    first = np.arange(len(batch))[:, None] == 0
    for rows, watched in ((first, batch[1:]), (~first, batch[:1])):
        changes = {source: rows.repeat(source.length, 1) for source in case.sources if source.samples == len(batch)}
        yield outcome_of(case, changes, partial(guard, watched), by_position=False)


def _other_sample(case: Case) -> Moved | Stillness:
    if all(source.samples < 2 for source in case.sources):
        return "one-sample" if case.sources else "no-tokens"
    outcomes = [_worst(_sample_outcomes(case, batch)) for batch in batches(case.sources).values()]
    return min(outcomes, key=lambda each: (not isinstance(each, Moved), each == "still"))


def mixes_samples(case: Case) -> bool:
    return isinstance(_other_sample(case), Moved)


def check_samples(case: Case) -> Verdict:
    return verdict_on(case, "batch-leak", _other_sample(case))


def check_future(case: Case, source: Source, why: Phrase) -> Verdict:
    if source.length < 2:
        return Verdict("not-checked", "future-leak", Phrase("skip.one-position", name=source.name))
    # Each sample of a run is cut at a place of its own. The middle comes first, where a leak has most room to show.
    places, most = np.arange(1, source.length), _RUNS * source.samples
    places = places if len(places) <= most else np.geomspace(1, source.length - 1, most).round().astype(int)
    runs = [np.linspace(source.length // 2, source.length - 1, source.samples).astype(int)]
    places = np.setdiff1d(places, runs[0])
    runs += list(np.resize(places, (-(-len(places) // source.samples), source.samples)))

    def outcome(cuts: Array) -> Moved | Stillness:
        later = np.arange(source.length) >= cuts[:, None]

        def guard(owner: Owner) -> Array:
            earlier: Array = case.look_up(source, ~later, owner.sample, owner.place)
            return earlier & ~case.is_padding(owner.sample, owner.place)

        has_earlier = guard(case.owners[input_steps(case.trace)[source.name]]).any()
        return outcome_of(case, {source: later}, guard) if has_earlier else "unchanged"

    return verdict_on(case, "future-leak", _worst(map(outcome, runs)), name=source.name, why=why)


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
    if has_nan(first):
        yield Verdict("not-checked", "dropout", Phrase("skip.mend-first"))
        return
    moved = upstream(first.outputs, lambda step: bool(gap_in(step, second, everything)) or not is_float(step.dtype))
    # The reconstructed steps before a fused kernel do not change, so it is the kernel that is found.
    drawn = (step for step in moved if step.role != "input" and kind(step) != "creation")  # `empty` holds anything
    step = next((step for step in drawn if gap_in(step, second, everything)), None)
    if step is None:
        yield Verdict("passed", "dropout", Phrase("pass.dropout"))
        return
    key = "dropout" if kind(step) == "dropout" else "dropout-kernel" if kind(step) == "attention" else "random"
    if twin := case.trace.get(step.name):
        case.blamed.add(twin)
    code, key = ("weights", "fresh-layer") if _is_weight(first, step) else ("dropout", key)
    yield Verdict("finding", code, Phrase(key, op=step.op), step, Phrase(f"mend.{key}"))
