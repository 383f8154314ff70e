"""Sentence pairs: reading them, holding some out, and packing them into tensors."""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from .. import limits
from ..errors import BadInput
from ..files import read_within
from ..run.vocabulary import BOS, EOS, PAD, Vocabulary, tokenise

Tokens = tuple[str, ...]
_TAB_IN_QUOTES = re.compile(r'([^\t]*\t)?"[^"\t]*\t[^"]+"(\t|$)')  # as a spreadsheet writes such a cell


class Pair(NamedTuple):
    source: Tokens
    target: Tokens

    @staticmethod
    def of(source: str, target: str) -> "Pair":
        return Pair(tuple(tokenise(source)), tuple(tokenise(target)))


def read_pairs(path: Path, first: int | None = None) -> list[Pair]:
    """The first two tab-separated columns of each line that is not blank."""
    data = read_within(path, str(path), limits.PAIRS_BYTES, "Use a part of it.")
    pairs: list[Pair] = []
    for number, raw in enumerate(data.splitlines(), 1):
        try:
            pair = _read_line(raw)
        except ValueError as error:
            raise BadInput(f"{path}:{number}: {error}") from None
        if pair is not None:
            pairs.append(pair)
        if len(pairs) == first:
            break
    if not pairs:
        raise BadInput(f"{path}: it holds no sentences. Each line needs a sentence, a tab and its translation.")
    return pairs


def _read_line(raw: bytes) -> Pair | None:
    not_utf8 = ValueError("this line is not UTF-8 text. Save the file as UTF-8.")
    try:
        line = raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise not_utf8 from None
    if "\0" in line:  # UTF-16 with no byte-order mark
        raise not_utf8
    if _TAB_IN_QUOTES.match(line):
        raise ValueError("a quoted sentence has a tab inside it, so its end is not clear. Put a space there.")
    columns = [_unquoted(column) for column in line.split("\t")]
    pair = Pair.of(columns[0], columns[1] if len(columns) > 1 else "")
    if pair.source and pair.target:
        return pair
    if not any(map(tokenise, columns)):
        return None
    if len(columns) == 1:
        raise ValueError(
            "this line has no tab. Put a tab, not a comma or spaces, between the sentence and its translation."
        )
    empty = "translation after" if pair.source else "sentence before"
    raise ValueError(f"this line has no {empty} its first tab. Fill it in, or remove the line.")


def _unquoted(column: str) -> str:
    """A spreadsheet wraps a cell in quotes, and doubles the quotes inside it."""
    column = column.strip()
    inner = column[1:-1]
    wrapped = len(column) > 1 and column[0] == column[-1] == '"' and '"' not in inner.replace('""', "")
    return inner.replace('""', '"') if wrapped else column


def hold_out(pairs: Sequence[Pair], share: float, seed: int) -> tuple[list[Pair], list[Pair]]:
    """Pairs to train on and pairs to score. All translations of one sentence go to the same side."""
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
    """Each is cut to its own longest sentence, which saves the work on padding."""
    for rows in (torch.arange(len(data.src)) if order is None else order).split(min(size, len(data.src))):
        src, valid_lens, tgt, labels = (tensor[rows] for tensor in data)
        longest = int((labels != PAD).sum(dim=1).max())
        cut = (src[:, : int(valid_lens.max())], valid_lens, tgt[:, :longest], labels[:, :longest])
        yield Batch(*(tensor.contiguous().to(device) for tensor in cut))
