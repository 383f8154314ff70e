"""Inputs that can reveal a fault. Equal tokens, equal lengths and a batch of one hide most."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.values import Array
from ..read.sequences.inputs import Arrays, TokenInput
from ..read.sequences.padding import Padding

_LONGEST = 64


def with_more_samples(inputs: Arrays, sequences: Sequence[TokenInput], axis: int) -> Arrays:
    """Repeat a batch of one along this axis."""
    count = 2 if 3 in sequences[0].shape[:2] else 3

    def repeated(array: Array) -> Array:
        axes = [each for each in (axis, 0) if each < array.ndim and array.shape[each] == 1]
        return array.repeat(count, axes[0]) if axes else array

    return {name: repeated(array) for name, array in inputs.items()}


def thinned(inputs: Arrays, sequences: Sequence[TokenInput]) -> Arrays:
    """Keep every nth position of a long input, and every nth sample of a large batch."""
    long = {size for sequence in sequences for size in (sequence.samples, sequence.length) if size > _LONGEST}
    stride = -(-max(long, default=1) // _LONGEST)
    vectors = {name for sequence in sequences if not sequence.vocabulary for name in sequence.names}

    def thin(name: str, array: Array) -> Array:
        if array.ndim == 1 and array.dtype.kind == "i" and len(array) not in long:  # lengths
            return -(-array // stride)
        sizes = array.shape[:-1] if name in vectors else array.shape
        return array[tuple(slice(None, None, stride if size in long else 1) for size in sizes)]

    return {name: thin(name, array) for name, array in inputs.items()} if long else inputs


def _ordinary_ids(sequence: TokenInput) -> Array:
    return np.setdiff1d(np.arange(sequence.vocabulary), list(sequence.special))


def _put(inputs: Arrays, sequence: TokenInput, new: Array | int, where: Array | bool) -> Arrays:
    return inputs | dict.fromkeys(sequence.names, np.where(where, new, inputs[sequence.name]))


def with_other_tokens(inputs: Arrays, sequence: TokenInput, where: Array, random: np.random.Generator) -> Arrays:
    """Put other tokens at these samples and positions. Special ids stay, since masks may be built from them."""
    if not sequence.vocabulary:
        return _put(inputs, sequence, random.standard_normal(sequence.shape), sequence.spread(where))
    old, choices = inputs[sequence.name], _ordinary_ids(sequence)
    if len(choices) < 2:
        return inputs
    new = choices[(np.searchsorted(choices, old) + random.integers(1, len(choices), sequence.shape)) % len(choices)]
    return _put(inputs, sequence, new, sequence.spread(where) & np.isin(old, choices))


def with_one_id(inputs: Arrays, sequence: TokenInput, where: Array | bool = True) -> Arrays:
    """Put the same ordinary id in these cells. Vectors stay as they are."""
    choices = _ordinary_ids(sequence)
    return _put(inputs, sequence, choices[-1], where) if len(choices) else inputs


def with_one_vector(inputs: Arrays, sequence: TokenInput) -> Arrays:
    """Put each sample's first vector at all its positions. An image stays as it is."""
    axis = sequence.position_axis
    return (
        inputs
        if axis is None
        else _put(inputs, sequence, inputs[sequence.name].take([0], axis), np.ones(sequence.shape, bool))
    )


def with_unequal_lengths(padding: Padding) -> Padding:
    """Give the samples different lengths, if the inputs can be made to say so. The last keeps its own padding."""
    samples, length = padding.hidden.shape
    reveals = padding.hidden.any() and (samples == 1 or (padding.hidden != padding.hidden[0]).any())
    if reveals or length < 2 or any(each.form == "fixed" for each in (padding, *padding.duplicates)):
        return padding
    lengths = np.linspace(length, (length + 1) // 2, max(samples, 2)).astype(int)[-samples:]
    hidden, own = np.arange(length) >= lengths[:, None], padding.hidden[-1]
    if not own.any() or own.all():
        return replace(padding, hidden=hidden, is_invented=True)
    return replace(padding, hidden=np.vstack([hidden[:-1, ::-1] if own[0] else hidden[:-1], own]))


def with_padding(inputs: Arrays, paddings: Sequence[Padding]) -> Arrays:
    """Make the pad ids, lengths and masks among the inputs say what these paddings say."""
    for padding in paddings:
        sequence, hidden = padding.sequence, padding.hidden
        pad_id = padding.by if isinstance(padding.by, int) else sequence.pad_id
        inputs = inputs if pad_id is None else _put(inputs, sequence, pad_id, sequence.spread(hidden))
        for each in (padding, *padding.duplicates):
            if isinstance(each.by, str) and each.form != "fixed":
                table = np.where(hidden, each.marks[1], each.marks[0]) if each.marks else (~hidden).sum(1)
                table = table.T if each.form == "turned-mask" else table
                inputs = inputs | {each.by: table.reshape(inputs[each.by].shape)}
    return inputs


def shortened(inputs: Arrays, padding: Padding, length: int) -> Arrays:
    """Keep only the first positions of a padded input, and cut its lengths or masks to match."""
    sequence, kept = padding.sequence, range(length)
    short = dict.fromkeys(sequence.names, inputs[sequence.name].take(kept, sequence.position_axis or 0))
    for each in (padding, *padding.duplicates):
        if isinstance(each.by, str) and each.form == "lengths":
            short[each.by] = np.minimum(inputs[each.by], length)
        elif isinstance(each.by, str):
            axes = [n for n, size in enumerate(inputs[each.by].shape) if size == sequence.length] or [-1]
            short[each.by] = inputs[each.by].take(kept, axes[0 if each.form == "turned-mask" else -1])
    return inputs | short


def _is_varied(ids: Array, sequence: TokenInput) -> bool:
    """Return whether the user's ids can stay as they are: no two samples are alike, and they hold several ids."""
    axis = sequence.batch_axis
    samples = 1 if axis is None else np.unique(ids, axis=axis).shape[axis]
    return samples == sequence.samples and len(np.unique(ids)) > min(3, sequence.length - 1)


def revealing(inputs: Arrays, sequences: Sequence[TokenInput], paddings: Sequence[Padding]) -> Arrays:
    """Return the inputs with varied tokens and with these paddings."""
    random = np.random.default_rng(0)
    for sequence in sequences:
        stays = bool(sequence.vocabulary) and _is_varied(inputs[sequence.name], sequence)
        if marks := [padding.by for padding in paddings if padding.sequence is sequence]:
            pad_ids = [each for each in (sequence.pad_id, *marks) if isinstance(each, int)]
            inputs = with_one_id(inputs, sequence, np.isin(inputs[sequence.name], pad_ids))
        inputs = with_other_tokens(inputs, sequence, np.full((sequence.samples, sequence.length), not stays), random)
    return with_padding(inputs, paddings)
