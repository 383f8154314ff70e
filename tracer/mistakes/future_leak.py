"""A position that sees a later one: read from each attention's mask, and tested by changing later tokens.

Against a reference: a run sees later keys that the other hides.
"""

from collections.abc import Iterator

import numpy as np

from .. import ops
from ..compare import Comparison
from ..core.values import Array
from ..read.sequences.cells import Tokens
from ..read.sequences.inputs import TokenInput
from .case import Case, Outcome, worst
from .cause import Cause, Stage
from .finding import Finding, Phrase, not_checked
from .masks import about_empty_rows, about_leak, example

_CODE = "future-leak"
_MENDS = {"convolution": "convolution", "norm": "norm-across", "reduction": "statistic"}  # by the kind of step
_RUNS = 4  # the most runs, after the first, with a sequence cut into earlier and later tokens


def _in_attention(case: Case) -> Iterator[Finding]:
    for masking in case.maskings:
        if masking.empty_rows_see_ahead():
            yield about_empty_rows(_CODE, "blind-spread", masking)
        elif (future := case.future_of(masking)) and (leak := masking.leak(future[0])):
            what, mend = (
                Phrase("check.later-key", **example(masking, leak.cells)),
                "late" if leak.how == "late" else None,
            )
            yield about_leak(_CODE, masking, leak.how, leak.step, mend, what=what, why=future[1])


def _why_causal(case: Case, sequence: TokenInput) -> Phrase | None:
    if not set(sequence.names).isdisjoint(case.assumptions.causal):
        return Phrase("check.why.declared-causal", name=sequence.name)
    whys = [case.why_causal(grid) for grid in case.grids if grid.is_self and case.sequence_at(grid.keys[1]) is sequence]
    return whys[0] if whys and all(whys) else None


def _by_experiment(case: Case, sequence: TokenInput, why: Phrase) -> Finding:
    samples, length = sequence.samples, sequence.length
    if length < 2:
        return not_checked(_CODE, "one-position", name=sequence.name)
    # Each sample of a run is cut at a place of its own. The middle comes first, where a leak has most room to show.
    places, most = np.arange(1, length), _RUNS * samples
    places = places if len(places) <= most else np.geomspace(1, length - 1, most).round().astype(int)
    runs = [np.linspace(length // 2, length - 1, samples).astype(int)]
    places = np.setdiff1d(places, runs[0])
    runs += list(np.resize(places, (-(-len(places) // samples), samples)))

    def outcome(cuts: Array) -> Outcome:
        later = np.arange(length) >= cuts[:, None]

        def watched(cells: Tokens) -> Array:
            earlier: Array = case.look_up(sequence, ~later, cells.sample, cells.place)
            return earlier & ~case.is_padding(cells.sample, cells.place)

        has_earlier = watched(case.tokens[case.input_steps[sequence.name]]).any()
        return case.with_other_tokens({sequence: later}, watched) if has_earlier else "unchanged"

    finding = case.conclude(_CODE, worst(map(outcome, runs)), name=sequence.name, why=why)
    steps = [finding.step, *finding.step.sources] if finding.step else []  # a mean shows in the step that reads it
    kinds = [ops.kind(step) for step in steps if step is finding.step or ops.kind(step) == "reduction"]
    if mend := next((_MENDS[kind] for kind in kinds if kind in _MENDS), None):
        finding.mend = Phrase(f"check.mend.{mend}")
    return finding


def alone(case: Case) -> Iterator[Finding]:
    yield from _in_attention(case)
    causal = {sequence: why for sequence in case.sequences if (why := _why_causal(case, sequence))}
    yield from (_by_experiment(case, sequence, why) for sequence, why in causal.items())
    declared = case.assumptions.causal
    yield from (not_checked(_CODE, "not-tokens", name=name) for name in declared if not case.sequence_named(name))
    if case.sequence_names and not causal and not declared:
        yield not_checked(_CODE, "causal", name=case.sequence_names[-1])


def against(comparison: Comparison) -> Iterator[Cause]:
    for layers in comparison.same_products:
        leaked = layers.leaked & ~layers.padded
        one_sequence = leaked.shape[1] == leaked.shape[2] or not layers.other.first.cross
        if leaked.any() and layers.later[leaked].all() and one_sequence:
            yield Cause(layers.at_masks("future", leaked), "future-leak", Stage.MASKED_CELLS)
