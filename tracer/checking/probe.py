"""Inputs that can reveal a fault. Equal tokens, equal lengths and a batch of one hide most."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..core.values import Array
from .padding import Padding
from .sources import Source
from .subject import Inputs

_LONGEST = 64


def with_more_samples(inputs: Inputs, sources: Sequence[Source], axis: int) -> Inputs:
    """A batch of one along this axis, repeated."""
    count = 2 if 3 in sources[0].shape[:2] else 3

    def repeated(tensor: Tensor) -> Tensor:
        dims = [dim for dim in (axis, 0) if dim < tensor.dim() and tensor.shape[dim] == 1]
        return tensor.repeat_interleave(count, dims[0]) if dims else tensor

    made = {id(item): repeated(item) for item in inputs.values() if isinstance(item, Tensor)}
    return {name: made.get(id(item), item) for name, item in inputs.items()}


def thinned(inputs: Inputs, sources: Sequence[Source]) -> Inputs:
    """Every nth position of a long input, and every nth sample of a large batch."""
    long = {size for source in sources for size in (source.samples, source.length) if size > _LONGEST}
    stride = -(-max(long, default=1) // _LONGEST)
    vectors = {name for source in sources if not source.vocabulary for name in source.names}

    def thin(name: str, tensor: Tensor) -> Tensor:
        if tensor.dim() == 1 and "int" in str(tensor.dtype) and len(tensor) not in long:  # lengths
            return -(-tensor // stride)
        sizes = tensor.shape[:-1] if name in vectors else tensor.shape
        return tensor[tuple(slice(None, None, stride if size in long else 1) for size in sizes)].contiguous()

    made = {id(item): thin(name, item) for name, item in inputs.items() if isinstance(item, Tensor)}
    return {name: made.get(id(item), item) for name, item in inputs.items()} if long else inputs


def _ordinary_ids(source: Source) -> Array:
    return np.setdiff1d(np.arange(source.vocabulary), list(source.special))


def _put(inputs: Inputs, source: Source, new: Array, where: Array) -> Inputs:
    old = inputs[source.name]
    merged = torch.where(torch.as_tensor(np.array(where), device=old.device), old.new_tensor(new), old)
    return inputs | dict.fromkeys(source.names, merged)


def changed(inputs: Inputs, source: Source, where: Array, random: np.random.Generator) -> Inputs:
    """Other tokens at these samples and positions. Special ids stay, since masks may be built from them."""
    if not source.vocabulary:
        return _put(inputs, source, random.standard_normal(source.shape), source.spread(where))
    old, choices = inputs[source.name].cpu().numpy(), _ordinary_ids(source)
    if len(choices) < 2:
        return inputs
    new = choices[(np.searchsorted(choices, old) + random.integers(1, len(choices), source.shape)) % len(choices)]
    return _put(inputs, source, new, source.spread(where) & np.isin(old, choices))


def uniform(inputs: Inputs, source: Source) -> Inputs:
    """The same ordinary id at every position."""
    choices = _ordinary_ids(source)
    return _put(inputs, source, choices[-1:], np.array(True)) if len(choices) else inputs


def _is_varied(ids: Tensor, source: Source) -> bool:
    """Return whether the user's ids can stay as they are: no two samples are alike, and they hold several ids."""
    samples = 1 if source.batch_axis is None else ids.unique(dim=source.batch_axis).shape[source.batch_axis]
    return samples == source.samples and len(ids.unique()) > min(3, source.length - 1)


def revealing(inputs: Inputs, sources: Sequence[Source], paddings: Sequence[Padding]) -> Inputs:
    random = np.random.default_rng(0)
    for source in sources:
        stays = bool(source.vocabulary) and _is_varied(inputs[source.name], source)
        if source.vocabulary and any(padding.source is source for padding in paddings):
            pad_ids = [source.pad_id, *(padding.by for padding in paddings if padding.source is source)]
            old = inputs[source.name].cpu().numpy()
            was_padding = np.isin(old, [each for each in pad_ids if isinstance(each, int)])
            inputs = _put(inputs, source, uniform(inputs, source)[source.name].cpu().numpy(), was_padding)
        inputs = changed(inputs, source, np.full((source.samples, source.length), not stays), random)
    for padding in paddings:
        inputs = inputs | padding.write(inputs)
    return inputs
