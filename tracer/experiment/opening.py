"""From the user's own run to a run that can reveal faults, with its layout and its padding settled."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ..core.trace import Trace
from ..core.values import Array
from ..mistakes.case import Assumptions, Case
from ..read.attention import find_attention
from ..read.sequences.inputs import Arrays, TokenInput, find_sequences, mask_makers
from ..read.sequences.padding import Padding, read_padding
from .lab import Lab, replayer
from .layout import settle_layout
from .varying import revealing, thinned, with_more_samples, with_unequal_lengths

_MOST_SCORES = 2**26  # cells from the products to the softmaxes; the rules hold several tables of each


def _fed(case: Case, inputs: Arrays, named_axes: Collection[str]) -> Case:
    """Return the case of a run on these inputs, if the model can take them."""
    if inputs is case.inputs or (trace := case.lab.run(inputs)).failure:
        return case
    return _with_sequences(case.of_run(trace), named_axes)


def _with_sequences(case: Case, named_axes: Collection[str]) -> Case:
    causal, padding = case.assumptions.causal, case.assumptions.padding
    return replace(case, sequences=find_sequences(case.trace, case.attentions, causal, padding, named_axes))


def _enlarged(case: Case) -> Arrays:
    """Return the inputs with several samples, if they have just one."""
    batched = [sequence for sequence in case.sequences if sequence.batch_axis is not None]
    if not batched:
        return case.inputs
    first = batched[0]
    axis = first.batch_axis or 0
    if first.may_turn and first.length == 1 < first.samples and any(grid.order.shape[1] > 1 for grid in case.grids):
        axis = 1
    if any(sequence.shape[axis] > 1 for sequence in batched):
        return case.inputs
    return with_more_samples(case.inputs, batched, axis)


def _affordable(case: Case) -> Arrays:
    """Return the inputs, thinned if the tables of attention would not fit in memory with several samples."""
    scores = sum(step.size for each in case.attentions for step in (each.product, *each.path))
    copies = 3 if all(sequence.samples == 1 for sequence in case.sequences) else 1
    return case.inputs if scores * copies <= _MOST_SCORES else thinned(case.inputs, case.sequences)


def _counts(case: Case, sequence: TokenInput) -> bool:
    """Return whether most of its ids are a fixed amount above the one before."""
    if not sequence.vocabulary or sequence.length < 2:
        return False
    rises = np.diff(case.inputs[sequence.name], axis=sequence.position_axis or 0)
    usual = np.median(rises)
    return bool(usual > 0 and (rises == usual).mean() > 0.5)


def _without_position_ids(case: Case) -> Case:
    """Drop each input that counts 0, 1, 2… and is looked up beside other ids: it gives positions, not tokens."""
    lookups = {
        sequence: case.after([case.input_steps[sequence.name]])
        for sequence in case.sequences
        if _counts(case, sequence)
    }
    shared = [grid.embeddings for grid in case.grids if len(grid.embeddings) > 1]
    extra = [sequence for sequence, after in lookups.items() if any(embeddings & after for embeddings in shared)]
    extra = extra[1:] if len(extra) == len(case.sequences) else extra
    return (
        replace(case, sequences=[sequence for sequence in case.sequences if sequence not in extra]) if extra else case
    )


def _companions(case: Case) -> dict[TokenInput, list[str]]:
    """Return, for each sequence, the other inputs that go into the masks of attention over its tokens."""
    steps, found = case.input_steps, {}
    taken = {name for sequence in case.sequences for name in sequence.names}
    for sequence in case.sequences:
        of_masks = set(mask_makers([grid.attention for grid in case.grids if case.is_of(sequence, grid.keys[1]).any()]))
        found[sequence] = [
            name for name, step in steps.items() if step in of_masks and name in case.inputs.keys() - taken
        ]
    return found


def _is_about_the_future(mask: Array, sequence: TokenInput) -> bool:
    """Return whether it has a row for each query, and treats the first query's first and last keys differently."""
    return mask.shape[-2:] == (sequence.length, sequence.length) and bool((mask[..., 0, 0] != mask[..., 0, -1]).all())


def _paddings(case: Case) -> list[Padding]:
    """Return the declared paddings, then those that the masks' own inputs suggest."""
    found, companions = {}, _companions(case)
    for name, by in case.assumptions.padding.items():
        sequence = case.sequence_named(name)
        said = (sequence.pad_id or 0) if sequence and by == name else by
        if sequence and (padding := read_padding(sequence, said, case.inputs)):
            found[sequence] = replace(padding, is_declared=True)
    for sequence in (sequence for sequence in case.sequences if sequence not in found):
        names = [name for name in companions[sequence] if all(name != each.by for each in found.values())]
        names.sort(key=lambda name: _is_about_the_future(case.inputs[name], sequence))
        offers = (read_padding(sequence, by, case.inputs) for by in (*names, sequence.pad_id) if by is not None)
        if padding := next(filter(None, offers), None):
            found[sequence] = padding
    spoken_for = {name for sequence in case.sequences for name in (*sequence.names, *companions[sequence])}
    spoken_for |= {str(padding.by) for padding in found.values()}
    free = [name for name in case.input_steps if name not in spoken_for]
    return [padding.with_duplicates([*companions[sequence], *free], case.inputs) for sequence, padding in found.items()]


def _revealing(case: Case) -> Case:
    """Return the case of a run with varied tokens and, if the model can take them, unequal lengths."""
    own = _paddings(case)
    for paddings in ([with_unequal_lengths(padding) for padding in own], own):
        inputs = revealing(case.inputs, case.sequences, paddings)
        if all(np.array_equal(array, case.inputs[name]) for name, array in inputs.items()):
            break
        if not (trace := case.lab.run(inputs)).failure:
            return replace(case.of_run(trace), paddings=paddings)
    case.paddings = own
    return case


def open_case(lab: Lab, original: Trace, assumptions: Assumptions) -> Case:
    """Return the case for the rules to examine, given the trace of the user's own inputs."""
    named_axes, is_function = lab.experiment.axes, lab.experiment.is_function
    case = Case(original, find_attention(original), [], [], replayer, is_function, lab, assumptions, original)
    case = _with_sequences(case, named_axes)
    case = _fed(case, _affordable(case), named_axes)
    case.is_thinned = case.trace is not original
    case = _fed(case, _enlarged(case), named_axes)
    case = _revealing(settle_layout(_without_position_ids(case)))
    # A padding that the user did not declare stands only if some mask treats it as padding.
    maskings = case.read_masks()
    case.paddings = [x for x in case.paddings if x.is_declared or any(masking.confirms(x) for masking in maskings)]
    return case
