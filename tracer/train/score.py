"""Translating sentences that were never trained on, and scoring the result."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile, zip_longest
from typing import NamedTuple

import torch
from sacrebleu.metrics import BLEU
from torch import nn

from ..checking import Assumptions, examine
from ..experiment import Experiment
from ..run.vocabulary import BOS, EOS, CheckpointInfo
from .data import Batch, Pair, Tokens, batches, pack
from .loop import SCORING_BATCH, device_of, logits_of


class Translation(NamedTuple):
    source: Tokens
    output: Tokens
    references: list[Tokens]


class Score(NamedTuple):
    exact: int  # outputs that equal one of their references
    bleu: float
    translations: list[Translation]


@torch.no_grad()
def translate(model: nn.Module, sources: Sequence[Tokens], info: CheckpointInfo, max_length: int) -> list[Tokens]:
    """Decode greedily through `forward` alone, so that the model needs no cache."""
    model.eval()
    data = pack([Pair(source, ()) for source in sources], info.source, info.target, max_length)
    rows: list[list[int]] = []
    for batch in batches(data, SCORING_BATCH, device_of(model)):
        tgt = torch.full_like(batch.tgt, BOS)
        while tgt.shape[1] <= max_length and not (tgt == EOS).any(dim=1).all():
            logits = logits_of(model, batch.src, tgt, batch.valid_lens)
            tgt = torch.cat([tgt, logits[:, -1:, : len(info.target)].argmax(dim=-1)], dim=1)
        rows += tgt[:, 1:].tolist()
    return [tuple(info.target.tokens[i] for i in takewhile(lambda i: i != EOS, row)) for row in rows]


def score(model: nn.Module, pairs: Sequence[Pair], info: CheckpointInfo, max_length: int) -> Score:
    """Translate and score. References keep their own words, so an <unk> in an output never counts as right."""
    references: dict[Tokens, list[Tokens]] = {}
    for pair in pairs:
        references.setdefault(pair.source, []).append(pair.target)
    outputs = translate(model, list(references), info, max_length)
    translations = [Translation(s, output, references[s]) for s, output in zip(references, outputs, strict=True)]
    by_rank = list(zip_longest(*([" ".join(tokens) for tokens in group] for group in references.values())))
    bleu = BLEU(tokenize="none", force=True).corpus_score([" ".join(output) for output in outputs], by_rank)
    return Score(sum(t.output in t.references for t in translations), bleu.score, translations)


def sees_future(model: nn.Module, data: Batch) -> bool:
    """Return whether `trace check` finds a future leak. Such a model can reach a low loss by copying."""
    src, valid_lens, tgt, _ = next(batches(data, 8, device_of(model)))
    experiment = Experiment.of(partial(logits_of, model.eval()), (src, tgt, valid_lens), {})
    return bool(examine(experiment, Assumptions(causal=["tgt"]), ["future-leak"]).findings)
