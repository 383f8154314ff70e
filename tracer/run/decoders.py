"""Three ways to get the next token's logits: by `forward`, by a decoder's state, or as Hugging Face does."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .target import MASK_OF, Target, argument_names, untraced
from .vocabulary import BOS

if TYPE_CHECKING:
    from .prepare import Prepared


class Decoder:
    """Calls `forward` with all the tokens so far, which any model allows."""

    has_cache = False
    has_encoder = False  # whether `begin` makes a top-level call

    def __init__(self, prepared: Prepared, target: Target) -> None:
        self.model: Any = prepared.model
        self.target = target
        self.inputs = {name: value for name, value in prepared.inputs.items() if name != target.name}
        self.argument = target.name  # what the module that is called for each token names the tokens
        self.renamed: dict[str, str] = {}  # the label key of each input that the encoder gets under another name
        self.prompt = target.tokens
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


class PretrainedDecoder(Decoder):
    """Feeds a Hugging Face model as its own `generate` does."""

    has_cache = True

    def __init__(self, prepared: Prepared, target: Target) -> None:
        super().__init__(prepared, target)
        self.has_encoder = self.model.config.is_encoder_decoder
        self.cache_name = "cache" if "cache" in argument_names(self.model) else "past_key_values"  # in older versions
        self.mask_name = MASK_OF["decoder_input_ids" if self.has_encoder else "input_ids"]
        self.mask: Tensor | None = self.inputs.pop(self.mask_name, None)
        if self.prompt is None and self.has_encoder:
            self.prompt = self._column_of(self.model.generation_config.decoder_start_token_id)
        if self.prompt is not None and self.mask is not None:  # padding goes in front, where it interrupts nothing
            self.mask, order = self.mask.sort(dim=1, stable=True)
            self.prompt = self.prompt.gather(1, order)

    def begin(self) -> None:
        self.given = self.inputs
        if self.has_encoder:
            memory = self.model.get_encoder()(**self.inputs)
            self.given = {"encoder_outputs": memory, "attention_mask": self.inputs.get("attention_mask")}

    def step(self, tokens: Tensor, cached: int | None) -> Tensor:
        cache = {self.cache_name: self.cache} if cached else {}
        output = self.model(**self.given, **self._placed(tokens, cached or 0), **cache, use_cache=cached is not None)
        self.cache: Any = output.get(self.cache_name)
        return self.target.logits(output, tokens)

    def parallel(self, tokens: Tensor) -> Tensor:
        return self.target.logits(self.model(**self.inputs, **self._placed(tokens, 0)), tokens)

    def _placed(self, tokens: Tensor, cached: int) -> dict[str, Tensor]:
        """The tokens with their mask and, where padding shifts them, their positions."""
        placed = {self.target.name: tokens}
        with untraced():
            if self.mask is not None:
                growth = cached + tokens.shape[1] - self.mask.shape[1]
                mask = placed[self.mask_name] = torch.nn.functional.pad(self.mask, (0, growth), value=1)
                if not mask.all() and "position_ids" in argument_names(self.model):
                    placed["position_ids"] = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, cached:]
        return placed


@torch.no_grad()
def choose_decoder(prepared: Prepared, target: Target) -> Decoder:
    model: Any = prepared.model
    if hasattr(model, "can_generate"):
        if not model.can_generate():
            raise target.blame("generate", f"{type(model).__name__} does not predict next tokens. Remove this key.")
        return PretrainedDecoder(prepared, target)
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
