"""Token-by-token decoding. Each token is a top-level call of the trace."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from ..core.trace import Trace
from .alignment import add_alignment
from .code import code_of
from .decoders import choose_decoder
from .generation_tables import multiply_adds_by_call, report
from .pretrained import token_labels
from .target import Target, untraced
from .vocabulary import EOS, PAD, join_tokens

if TYPE_CHECKING:
    from .prepare import Prepared

CANDIDATES = 5


class Turn(NamedTuple):
    """The choice of one token, for each sample."""

    fed: Tensor  # (batch, position)
    logits: Tensor  # (batch, vocab)
    candidates: list[tuple[int, float]]  # the first sample's likeliest tokens, with their probabilities
    chosen: list[int]


class Generation:
    """Make it before the recording, call `run` inside it, and `finish` after it."""

    def __init__(self, prepared: Prepared) -> None:
        assert prepared.scenario.generate is not None
        self.prepared, self.settings = prepared, prepared.scenario.generate
        self.target = Target(prepared, "generate", self.settings.target)
        with code_of(prepared.model):
            self.decoder = choose_decoder(prepared, self.target)
        self.method = self.settings.method or ("cached" if self.decoder.has_cache else "uncached")
        self.prompt = self._checked_prompt()
        self.start = 1 if self.settings.forced else self.prompt.shape[1]  # the tokens that the first call is fed
        config = getattr(prepared.model, "generation_config", None)
        ends = EOS if prepared.checkpoint else getattr(config, "eos_token_id", None)
        ends = ends if self.settings.end is None else self.settings.end
        self.ends: list[int] = [] if ends is None else [ends] if isinstance(ends, int) else list(ends)
        self.source_words = next((rows[0] for name, rows in prepared.labels.items() if name != self.target.name), [])
        self.turns: list[Turn] = []
        self.sequence = self.prompt  # all that the decoder was fed
        self.met_nan = False
        self.decoded = self.method == "parallel" and self._decode_untraced()

    def _checked_prompt(self) -> Tensor:
        blame, name, prompt = self.target.blame, self.target.name, self.decoder.prompt
        if prompt is None or (self.settings.forced and self.target.tokens is None):
            raise blame("generate", f"the input {name!r} must hold the tokens to start from, such as `{name}: [[1]]`.")
        if self.prepared.checkpoint and not self.settings.forced and (prompt == PAD).any():
            raise blame(f"inputs.{name}", "these beginnings differ in length. Give each the same number of words.")
        if self.method == "cached" and not self.decoder.has_cache:
            raise blame(
                "generate.method",
                "this model has no cache to use. Choose `uncached`, or give it `encoder(src, valid_lens)`, "
                "`decoder.init_state(memory, valid_lens)` and a `decoder(tokens, state)` that keeps earlier tokens.",
            )
        return prompt

    @torch.no_grad()
    def run(self) -> None:
        if self.decoded:
            self._replay()
        else:
            self._decode()
        with untraced():
            self._label_calls()

    def complete_inputs(self) -> None:
        """For callers that want one plain forward pass: a target that the scenario leaves out is generated."""
        prepared, name = self.prepared, self.target.name
        if name not in prepared.inputs:
            self._decode_untraced()
            prepared.inputs[name] = self.target.layout(self.sequence)
            prepared.labels[name] = self._names(self.sequence, None, 0)

    def _decode_untraced(self) -> bool:
        """Whether it worked. A fault comes back in the pass that is traced, and is shown there."""
        with suppress(Exception), code_of(self.prepared.model), torch.no_grad():
            self._decode()
            return True
        return False

    def _label_calls(self) -> None:
        """Names the tokens that each top-level call was fed."""
        labels, decoder, name = self.prepared.labels, self.decoder, self.target.name
        given = labels.pop(name, None)
        given = None if self.prepared.tokenizer else given  # a pretrained model's prompt may have been moved
        if self.decoded:
            labels[name] = self._names(self.sequence, given, 0)
            return
        labels |= {new: labels.pop(old) for old, new in decoder.renamed.items() if old in labels}
        for count, turn in enumerate(self.turns):
            start = self.start + count - turn.fed.shape[1]
            labels[f"{decoder.argument}#{self._call_of(count)}"] = self._names(turn.fed, given, start)

    def _call_of(self, count: int) -> int:
        """The top-level call that chose the token which follows `count` others."""
        return 1 if self.decoded else 1 + self.decoder.has_encoder + count

    def _decode(self) -> None:
        use_cache = self.decoder.has_cache and self.method != "uncached"
        settings, self.turns = self.settings, []
        dice = torch.Generator().manual_seed(self.prepared.scenario.seed)
        with untraced():
            tokens, cached = self.prompt[:, : self.start], 0
        endings: list[int | None] = [None] * len(tokens)
        self.decoder.begin()
        for count in range(1, 1 + (self.prompt.shape[1] if settings.forced else settings.max_tokens)):
            with untraced():
                fed = tokens[:, cached:].clone()
            logits = self.decoder.step(fed, cached if use_cache else None)
            last_logits, probabilities = self._distribution(logits, -1)
            with untraced():
                self.sequence, cached = tokens, tokens.shape[1] if use_cache else 0
                self.met_nan = bool(probabilities.isnan().any())
                if self.met_nan:
                    break
                drawn = torch.multinomial(probabilities.cpu(), 1, generator=dice) if settings.temperature else None
                picks = (last_logits.argmax(dim=-1) if drawn is None else drawn[:, 0]).tolist()
                chosen = [pick if end is None else end for pick, end in zip(picks, endings, strict=True)]
                self.turns.append(Turn(fed, last_logits.clone(), _likeliest(probabilities), chosen))
                if settings.forced:
                    tokens = self.prompt[:, : count + 1]
                    continue
                endings = [token if token in self.ends else None for token in chosen]
                if None not in endings:
                    break
                tokens = torch.cat([tokens, tokens.new_tensor(chosen)[:, None]], dim=1)

    def _distribution(self, logits: Tensor, position: int) -> tuple[Tensor, Tensor]:
        """One position's logits, and the probabilities that the next token is chosen by."""
        temperature, top_k = self.settings.temperature, self.settings.top_k
        last_logits = logits[:, position]  # (batch, vocab)
        scores = last_logits.float() if last_logits.element_size() < 4 else last_logits
        if temperature not in (0, 1):
            scores = scores / temperature
        if top_k is not None and top_k < scores.shape[-1]:
            with untraced():
                unlikely = scores < scores.topk(top_k).values[:, -1:]
            scores = scores.masked_fill(unlikely, -math.inf)  # all but the top_k likeliest
        probabilities = scores.softmax(dim=-1)
        return last_logits, probabilities

    def _replay(self) -> None:
        """One pass over the tokens that were decoded beforehand."""
        logits = self.decoder.parallel(self.sequence)
        with untraced():
            for count, turn in enumerate(self.turns):
                _, probabilities = self._distribution(logits, self.start - 1 + count)
                self.turns[count] = turn._replace(candidates=_likeliest(probabilities))

    @torch.no_grad()
    def _logit_gap(self) -> float | None:
        """How far the logits of the tokens were from those of one pass over them all."""
        if self.prepared.model.training or not self.turns:
            return None
        with suppress(Exception), code_of(self.prepared.model):  # a model may take only one length
            logits = self.decoder.parallel(self.sequence)[:, self.start - 1 :]
            return max(
                float((logits[:, i] - turn.logits).abs().nan_to_num().max()) for i, turn in enumerate(self.turns)
            )
        return None

    def finish(self, trace: Trace) -> None:
        work = multiply_adds_by_call(trace)
        rows = list(zip(*(turn.chosen for turn in self.turns), strict=True))
        rows = rows if self.settings.forced else [self._until_end(row) for row in rows]
        own_length = len(rows[0]) + 1 if rows else 0  # other samples may go on for longer
        entries = [
            {
                "top_call": self._call_of(count),
                "token": self._name(turn.chosen[0]),
                "id": turn.chosen[0],
                "fed": self._name(int(turn.fed[0, -1])),
                "candidates": [{"token": self._name(i), "probability": p} for i, p in turn.candidates],
                "multiply_adds": 0 if self.decoded and count else work[self._call_of(count)],
                "cache_length": self.start + count if self.method == "cached" else 0,
            }
            for count, turn in enumerate(self.turns[:own_length])
        ]
        trace.meta.update(generation=entries, generated=[self._text(row) for row in rows])
        add_alignment(trace, self.source_words, len(self.prompt))
        report(trace, self.method, work, self._logit_gap(), self.met_nan)

    def _until_end(self, row: tuple[int, ...]) -> tuple[int, ...]:
        return next((row[:i] for i, token in enumerate(row) if token in self.ends), row)

    def _name(self, token: int) -> str:
        checkpoint, tokenizer = self.prepared.checkpoint, self.prepared.tokenizer
        if checkpoint and token < len(checkpoint.target):
            return checkpoint.target.tokens[token]
        return token_labels(tokenizer, [token])[0] if tokenizer else str(token)

    def _names(self, tokens: Tensor, given: list[list[str]] | None, start: int) -> list[list[str]]:
        """Tokens that the scenario gave keep their labels, which show the word behind an <unk>."""
        rows = [[self._name(token) for token in row] for row in tokens.tolist()]
        for row, labels in zip(rows, given or (), strict=False):
            known = labels[start : start + len(row)]
            row[: len(known)] = known
        return rows

    def _text(self, row: tuple[int, ...]) -> str:
        tokenizer = self.prepared.tokenizer
        return str(tokenizer.decode(row)) if tokenizer else join_tokens(map(self._name, row))


def _likeliest(probabilities: Tensor) -> list[tuple[int, float]]:
    values, tokens = probabilities[0].topk(min(CANDIDATES, probabilities.shape[-1]))
    return [(token, value) for token, value in zip(tokens.tolist(), values.tolist(), strict=True) if value > 0]
