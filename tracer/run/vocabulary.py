"""Sentences to token ids and back, and the vocabularies that a checkpoint carries."""

import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open

from ..errors import BadInput

SPECIALS = ("<unk>", "<pad>", "<bos>", "<eos>")
UNK, PAD, BOS, EOS = range(4)
_METADATA_KEY = "tensor-tracer"
# Han characters and kana: scripts that put no space between words.
_UNSPACED = "\u3005-\u3007\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
UNSPACED = re.compile(f"[{_UNSPACED}]")
_INNER_MARK = re.compile(r"(?<=\w) (['-]) (?=\w)")


@cache
def _spaced(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Cf":  # byte-order marks, zero-width spaces, soft hyphens
        return ""
    character = "'" if character in "’ʼ" else character
    return f" {character} " if category[0] in "PS" or character == "'" or UNSPACED.match(character) else character


def tokenise(sentence: str) -> list[str]:
    """Split into lower-case words, punctuation marks and Chinese characters. `l'eau` and `vas-y` stay whole."""
    spaced = "".join(map(_spaced, unicodedata.normalize("NFC", sentence.lower())))
    return _INNER_MARK.sub(r"\1", spaced).split()


def join_tokens(tokens: Iterable[str]) -> str:
    """Join the tokens with spaces, but put none beside a Chinese character."""
    return re.sub(f" (?=[{_UNSPACED}])|(?<=[{_UNSPACED}]) ", "", " ".join(tokens))


class Vocabulary:
    """The tokens of one language, by id. The first four are `SPECIALS`."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = list(tokens)
        self.ids = {token: i for i, token in enumerate(self.tokens)}

    @classmethod
    def of(cls, sentences: Iterable[Sequence[str]], min_count: int = 1) -> "Vocabulary":
        counts = Counter(token for sentence in sentences for token in sentence)
        return cls([*SPECIALS, *(token for token, count in counts.most_common() if count >= min_count)])

    def __len__(self) -> int:
        return len(self.tokens)

    def id_of(self, token: str) -> int:
        return self.ids.get(token, UNK)

    def label(self, token: str) -> str:
        """An unknown word shows as `<unk>(word)`."""
        return token if token in self.ids else f"{SPECIALS[UNK]}({token})"


class Encoded(NamedTuple):
    """A batch of sentences, padded to the longest."""

    ids: list[list[int]]
    tokens: list[list[str]]  # the labels of those ids
    lengths: list[int]  # without the padding


class CheckpointInfo(NamedTuple):
    """What `trace train` writes beside the weights."""

    args: dict[str, Any]  # of the model's constructor
    source: Vocabulary
    target: Vocabulary
    epoch: int

    def encode(self, sentences: Sequence[str], *, target: bool = False) -> Encoded:
        """Source sentences end in <eos>. Target sentences start with <bos>, as the decoder is fed them."""
        vocabulary = self.target if target else self.source
        rows = [[SPECIALS[BOS], *words] if target else [*words, SPECIALS[EOS]] for words in map(tokenise, sentences)]
        lengths = [len(row) for row in rows]
        longest = max(lengths, default=0)
        rows = [row + [SPECIALS[PAD]] * (longest - len(row)) for row in rows]
        ids = [[vocabulary.id_of(token) for token in row] for row in rows]
        return Encoded(ids, [[vocabulary.label(token) for token in row] for row in rows], lengths)

    def metadata(self) -> dict[str, str]:
        """Return the entry for the header of a safetensors file."""
        fields = {"args": self.args, "source": self.source.tokens, "target": self.target.tokens, "epoch": self.epoch}
        return {_METADATA_KEY: json.dumps(fields, ensure_ascii=False)}


def read_checkpoint_info(path: str | os.PathLike[str]) -> CheckpointInfo | None:
    """Read the header of a checkpoint. Return None for any file that `trace train` did not write."""
    try:
        with safe_open(os.fspath(path), framework="numpy") as file:
            text = (file.metadata() or {}).get(_METADATA_KEY)
    except (OSError, SafetensorError):  # whoever loads the weights names the cause
        return None
    if text is None:
        return None
    try:
        fields = json.loads(text)
        for tokens in (fields["source"], fields["target"]):
            if tuple(tokens[: len(SPECIALS)]) != SPECIALS or not all(isinstance(token, str) for token in tokens):
                raise ValueError
        source, target = Vocabulary(fields["source"]), Vocabulary(fields["target"])
        return CheckpointInfo({**fields["args"]}, source, target, int(fields["epoch"]))
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise BadInput(f"{path}: its vocabularies are damaged. Make the file again with `trace train`.") from None
