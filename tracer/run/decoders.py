"""Two ways to get the next token's logits: by `forward`, or by a decoder's state."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from .target import Target, argument_names, untraced
from .vocabulary import BOS

if TYPE_CHECKING:
    from .prepare import Prepared

CANDIDATES = 5


class Turn(NamedTuple):
    """The choice of one token, for each sample."""

    call: int  # the top-level call that gave its logits
    fed: Tensor  # (batch, position)
    logits: Tensor  # (batch, vocab)
    candidates: list[tuple[int, float]]  # the first sample's likeliest tokens, with their probabilities
    chosen: list[int]


class Decoded(NamedTuple):
    """What a run of decoding gave."""

    turns: list[Turn]
    sequence: Tensor  # all that the decoder was fed
    start: int  # how many of those tokens the first call was fed
    met_nan: bool


def likeliest(probabilities: Tensor) -> list[tuple[int, float]]:
    values, tokens = probabilities[0].topk(min(CANDIDATES, probabilities.shape[-1]))
    return [(token, value) for token, value in zip(tokens.tolist(), values.tolist(), strict=True) if value > 0]


class Decoder:
    """Calls `forward` with all the tokens so far, which any model allows."""

    has_cache = False
    has_encoder = False  # whether a top-level call comes before those for the tokens
    beams = 1

    def __init__(self, prepared: Prepared, target: Target) -> None:
        self.model: Any = prepared.model
        self.target = target
        self.inputs = {name: value for name, value in prepared.inputs.items() if name != target.name}
        self.argument = target.name  # what the module that is called for each token names the tokens
        self.renamed: dict[str, str] = {}  # the label key of each input that the encoder gets under another name
        self.prompt = target.tokens
        self.target_lengths = prepared.lengths.get(target.name)  # of each sample, without its padding
        if self.prompt is None and prepared.checkpoint and target.name not in prepared.inputs:
            self.prompt = self._column_of(BOS)

    def _column_of(self, token: int) -> Tensor | None:
        source = next((value for value in self.inputs.values() if isinstance(value, Tensor) and value.dim()), None)
        return None if source is None else torch.full((len(source), 1), token, device=source.device)

    def begin(self) -> None:
        """Empty the cache and run the encoder."""

    def step(self, tokens: Tensor, cached: int | None) -> Tensor:
        """The logits of `tokens`, which follow `cached` tokens in the cache. With None, no cache is used."""
        return self.parallel(tokens)

    def parallel(self, tokens: Tensor) -> Tensor:
        with untraced():
            fed = self.target.layout(tokens)
        return self.target.logits(self.model(**self.inputs, **{self.target.name: fed}), tokens)


class StatefulDecoder(Decoder):
    """For a model built like the book's: `encoder`, `decoder.init_state` and `decoder(tokens, state)`."""

    has_cache = has_encoder = True

    def __init__(self, prepared: Prepared, target: Target) -> None:
        super().__init__(prepared, target)
        names = [name for name in argument_names(self.model) if name in self.inputs]
        self.source, *self.lengths = (self.inputs[name] for name in names)
        self.argument = argument_names(self.model.decoder)[0]
        self.renamed = {name: f"{own}#1" for name, own in zip(names, argument_names(self.model.encoder), strict=False)}

    def begin(self) -> None:
        self.memory = self.model.encoder(self.source, *self.lengths)

    def step(self, tokens: Tensor, cached: int | None) -> Tensor:
        if not cached:
            self.state = self.model.decoder.init_state(self.memory, *self.lengths)
        output = self.model.decoder(tokens, self.state)
        if isinstance(output, tuple) and type(output[-1]) is type(self.state):
            self.state = output[-1]
        return self.target.logits(output, tokens)

    def fits(self) -> bool:
        """Whether the parts compute what `forward` does, and the state really remembers a token."""
        assert self.prompt is not None
        first = self.prompt[:, :1]
        second = (first == 0).to(first.dtype)
        self.begin()
        alone = self.step(second, 0)
        same = torch.allclose(self.step(first, 0), self.parallel(first), rtol=1e-3, atol=1e-4, equal_nan=True)
        return same and not torch.equal(self.step(second, 1), alone)


@torch.no_grad()
def choose_decoder(prepared: Prepared, target: Target) -> Decoder:
    model = prepared.model
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        with torch.random.fork_rng(devices=()):
            if not target.sequence_first and (stateful := StatefulDecoder(prepared, target)).fits():
                return stateful
    except Exception:  # it is built in another way; a fault of its own comes back once it is traced
        pass
    finally:
        for module, training in modes.items():
            module.training = training
    return Decoder(prepared, target)
