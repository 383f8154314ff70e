"""The sizes, inputs and masks that a solution is tried on."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from ..core.values import Array
from .course import Exercise, names_in

Inputs = dict[str, Tensor]
Numbers = TypeVar("Numbers", Tensor, Array)


class Sizes(NamedTuple):
    vocab_size: int
    num_hiddens: int
    num_heads: int
    ffn_num_hiddens: int
    num_layers: int
    max_len: int


# Sizes that all differ come first: they show best what went wrong. Equal sizes let a wrong axis broadcast in silence,
# and sizes of 1 do not survive a bare squeeze().
SIZES = (Sizes(11, 24, 3, 40, 2, 60), Sizes(16, 16, 4, 16, 1, 1100), Sizes(9, 6, 1, 24, 1, 9))
LENGTHS = ((2, 5, 7), (4, 4, 4), (1, 1, 1), (3, 9, 2))  # batch, queries, keys
TOLERANCE = 2e-4  # as a share of the largest value


def settings_for(exercise: Exercise, sizes: Sizes, dropout: float) -> dict[str, float]:
    known = {**sizes._asdict(), "dropout": dropout}
    return {name: known[name] for name in names_in(exercise.settings)}


def _lengths(batch: int, keys: int) -> Tensor:
    """Return valid lengths that differ from sample to sample. The last sample has no padding."""
    return torch.linspace(keys / 3, keys, batch).ceil().long() if batch > 1 else torch.tensor([keys])


def _masks(batch: int, queries: int, keys: int) -> Iterator[Tensor]:
    """Yield a padding mask, a causal one and a scattered one. In each, every query sees a key."""
    yield (torch.arange(keys) < _lengths(batch, keys)[:, None]).view(batch, 1, 1, keys)
    yield torch.ones(1, 1, queries, keys, dtype=torch.bool).tril()
    draws = torch.rand(batch, 1, queries, keys)
    yield (draws > 0.5) | (draws == draws.amax(dim=-1, keepdim=True))


def inputs_for(exercise: Exercise, sizes: Sizes, lengths: Sequence[tuple[int, int, int]] = LENGTHS) -> Iterator[Inputs]:
    """Yield the inputs of each call, in the order of forward's parameters. The first call has no mask."""
    width, heads = sizes.num_hiddens, sizes.num_heads
    for batch, queries, keys in lengths:
        X, memory = torch.randn(batch, queries, width), torch.randn(batch, keys, width)
        given, masks = {"X": X}, dict[str, list[Tensor]]()
        match exercise.name:
            case "attention":
                head_dim = width // heads
                shapes = (queries, head_dim), (keys, head_dim), (keys, head_dim + 2 * (queries != keys))
                tensors = [2 * torch.randn(batch, heads, *shape) for shape in shapes]
                given = dict(zip(("queries", "keys", "values"), tensors, strict=True))
                masks["mask"] = list(_masks(batch, queries, keys))
            case "multi_head":
                given = {"queries": X, "keys": memory, "values": torch.randn_like(memory)}
                masks["mask"] = list(_masks(batch, queries, keys))
            case "encoder_layer":
                masks["mask"] = list(_masks(batch, queries, queries))
            case "decoder_layer":
                given["memory"] = memory
                masks["memory_mask"] = [next(_masks(batch, queries, keys))]
            case "transformer":
                src, tgt = (torch.randint(sizes.vocab_size, (batch, length)) for length in (keys, queries))
                given, masks["valid_lens"] = {"src": src, "tgt": tgt}, [_lengths(batch, keys)]
        yield given
        yield from (given | {name: mask} for name, each in masks.items() for mask in each)
    if exercise.name == "positions":
        yield {"X": torch.randn(1, sizes.max_len, width)}


def gap(ours: Numbers, theirs: Numbers) -> float:
    """Return the largest difference, as a share of their largest value or of 1, whichever is more."""
    return float(abs(ours - theirs).max() / max(1, abs(theirs).max().item()))


def agree(ours: Numbers, theirs: Numbers, tolerance: float = TOLERANCE) -> bool:
    """Return whether two tensors differ by no more than another order of sums would make them."""
    return ours.shape == theirs.shape and gap(ours, theirs) <= tolerance
