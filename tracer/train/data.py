"""Sentence pairs: holding some out, and packing them into tensors."""

import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..run.vocabulary import BOS, EOS, PAD, Vocabulary, tokenise

Tokens = tuple[str, ...]


class Pair(NamedTuple):
    source: Tokens
    target: Tokens

    @staticmethod
    def of(source: str, target: str) -> "Pair":
        return Pair(tuple(tokenise(source)), tuple(tokenise(target)))


def hold_out(pairs: Sequence[Pair], share: float, seed: int) -> tuple[list[Pair], list[Pair]]:
    """Return pairs to train on and pairs to score. All translations of one sentence go to the same side."""
    sources = list(dict.fromkeys(pair.source for pair in pairs))
    count = min(round(len(sources) * share), len(sources) - 1)
    held = set(random.Random(seed).sample(sources, count))
    return [pair for pair in pairs if pair.source not in held], [pair for pair in pairs if pair.source in held]


class Batch(NamedTuple):
    """Padded sentences, each (batch, position). `labels` is `tgt` moved one place to the left."""

    src: Tensor
    valid_lens: Tensor
    tgt: Tensor
    labels: Tensor


def pack(pairs: Sequence[Pair], source: Vocabulary, target: Vocabulary, max_length: int) -> Batch:
    def padded(sentences: Iterable[Tokens], vocabulary: Vocabulary) -> Tensor:
        rows = [[*map(vocabulary.id_of, sentence), EOS][:max_length] for sentence in sentences]
        longest = max(map(len, rows))
        return torch.tensor([row + [PAD] * (longest - len(row)) for row in rows])

    src, labels = padded((pair.source for pair in pairs), source), padded((pair.target for pair in pairs), target)
    tgt = torch.cat([torch.full((len(pairs), 1), BOS), labels[:, :-1]], dim=1)
    return Batch(src, (src != PAD).sum(dim=1), tgt, labels)


def batches(data: Batch, size: int, device: torch.device, order: Tensor | None = None) -> Iterator[Batch]:
    """Yield the batches, each cut to its own longest sentence, which saves the work on padding."""
    for rows in (torch.arange(len(data.src)) if order is None else order).split(min(size, len(data.src))):
        src, valid_lens, tgt, labels = (tensor[rows] for tensor in data)
        longest = int((labels != PAD).sum(dim=1).max())
        cut = (src[:, : int(valid_lens.max())], valid_lens, tgt[:, :longest], labels[:, :longest])
        yield Batch(*(tensor.contiguous().to(device) for tensor in cut))
