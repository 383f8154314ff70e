"""Token-by-token decoding. Each token is a top-level call of the trace."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..core.trace import Trace
from .alignment import add_alignment
from .code import code_of
from .decoders import Decoded, Turn, choose_decoder, likeliest
from .generation_tables import multiply_adds_by_call, report
from .library_decoder import LibraryDecoder
from .pretrained import token_labels
from .target import Target, untraced
from .vocabulary import EOS, PAD, join_tokens

if TYPE_CHECKING:
    from .prepare import Prepared


class Generation:
    """Make it before the recording, call `run` inside it, and `finish` after it."""

    def __init__(self, prepared: Prepared) -> None:
        assert prepared.scenario.generate is not None
        self.prepared, self.settings = prepared, prepared.scenario.generate
        self.target = Target(prepared, "generate", self.settings.target)
        with code_of(prepared.model):
            make = LibraryDecoder if hasattr(prepared.model, "can_generate") else choose_decoder
            self.decoder = decoder = make(prepared, self.target)
        usual = "parallel" if decoder.beams > 1 else "cached" if decoder.has_cache else "uncached"
        self.method = self.settings.method or usual
        self.prompt = self._checked_prompt()
        self.ends = self.settings.end or ([EOS] if prepared.checkpoint else [])
        self.source_words = next((rows[0] for name, rows in prepared.labels.items() if name != self.target.name), [])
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
        if self.decoder.beams > 1 and self.method != "parallel":
            raise blame(
                "generate.method",
                f"a search with {self.decoder.beams} beams knows its tokens only at its end. "
                "Choose `parallel`, or add `beams: 1` to see a call for each token.",
            )
        if (self.settings.beams or 1) > self.decoder.beams:
            raise blame("generate.beams", "only a Hugging Face model that is not `forced` searches. Remove this key.")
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
            labels[f"{decoder.argument}#{turn.call}"] = self._names(turn.fed, given, start)

    def _decode(self) -> None:
        decoder = self.decoder
        if isinstance(decoder, LibraryDecoder):
            decoded, self.ends = decoder.generate(), decoder.ends
        else:
            decoded = self._own_loop()
        self.turns, self.sequence, self.start, self.met_nan = decoded
        if self.method == "cached" and any(turn.fed.shape[1] > 1 for turn in self.turns[1:]):
            self.method = "uncached"  # the library kept no cache for this model

    def _own_loop(self) -> Decoded:
        """Decode with a model that has no `generate` of its own."""
        settings, decoder, turns = self.settings, self.decoder, []
        use_cache = decoder.has_cache and self.method != "uncached"
        start = 1 if settings.forced else self.prompt.shape[1]
        dice = torch.Generator().manual_seed(self.prepared.scenario.seed)
        with untraced():
            tokens, cached = self.prompt[:, :start], 0
        endings: list[int | None] = [None] * len(tokens)
        decoder.begin()
        for count in range(1, 1 + (self.prompt.shape[1] if settings.forced else settings.max_tokens)):
            with untraced():
                fed = tokens[:, cached:].clone()
            logits = decoder.step(fed, cached if use_cache else None)
            last_logits, probabilities = self._distribution(logits)
            with untraced():
                sequence, cached = tokens, tokens.shape[1] if use_cache else 0
                if met_nan := bool(probabilities.isnan().any()):
                    break
                drawn = torch.multinomial(probabilities.cpu(), 1, generator=dice) if settings.temperature else None
                picks = (last_logits.argmax(dim=-1) if drawn is None else drawn[:, 0]).tolist()
                chosen = [pick if end is None else end for pick, end in zip(picks, endings, strict=True)]
                call = count + decoder.has_encoder
                turns.append(Turn(call, fed, last_logits.clone(), likeliest(probabilities), chosen))
                if settings.forced:
                    tokens = self.prompt[:, : count + 1]
                    continue
                endings = [token if token in self.ends else None for token in chosen]
                if None not in endings:
                    break
                tokens = torch.cat([tokens, tokens.new_tensor(chosen)[:, None]], dim=1)
        return Decoded(turns, sequence, start, met_nan)

    def _distribution(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The last position's logits, and the probabilities that the next token is chosen by."""
        temperature, top_k = self.settings.temperature, self.settings.top_k
        last_logits = logits[:, -1]  # (batch, vocab)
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
        self.decoder.parallel(self.sequence)
        self.turns = [turn._replace(call=1) for turn in self.turns]

    @torch.no_grad()
    def _logit_gap(self, lengths: list[int]) -> float | None:
        """How far the logits of each sample's own tokens were from those of one pass over them all."""
        if self.prepared.model.training or not self.turns:
            return None
        with suppress(Exception), code_of(self.prepared.model):  # a model may take only one length
            logits = self.decoder.parallel(self.sequence)[:, self.start - 1 :]
            gaps = [(logits[:, i] - turn.logits).abs().nan_to_num().amax(dim=-1) for i, turn in enumerate(self.turns)]
            return max(float(row[:length].max()) for row, length in zip(torch.stack(gaps, 1), lengths, strict=True))
        return None

    def finish(self, trace: Trace) -> None:
        work = multiply_adds_by_call(trace)
        rows = list(zip(*(turn.chosen for turn in self.turns), strict=True))
        if self.settings.forced:  # what a model chooses after padding means nothing
            lengths = self.decoder.target_lengths or [len(self.turns)] * len(rows)
            rows = [row[:length] for row, length in zip(rows, lengths, strict=False)]
        else:
            rows = [self._until_end(row) for row in rows]
            lengths = [len(row) + 1 for row in rows]  # with the end token
        entries = [
            {
                "top_call": turn.call,
                "token": self._name(turn.chosen[0]),
                "id": turn.chosen[0],
                "fed": self._name(int(turn.fed[0, -1])),
                "candidates": [{"token": self._name(i), "probability": p} for i, p in turn.candidates],
                "multiply_adds": 0 if self.decoded and count else work[turn.call],
                "cache_length": self.start + count if self.method == "cached" else 0,
            }
            for count, turn in enumerate(self.turns[: lengths[0] if rows else 0])
        ]
        trace.meta.update(generation=entries, generated=[self._text(row) for row in rows])
        add_alignment(trace, self.source_words, len(self.prompt))
        report(trace, self.method, work, self._logit_gap(lengths), self.met_nan)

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
