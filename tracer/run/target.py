"""What the loss and generation both need from any model: which input is the target, and which output the logits."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeGuard

import torch
from torch import Tensor, nn

from ..errors import suggest

if TYPE_CHECKING:
    from .prepare import Prepared

untraced = torch._C.DisableTorchFunction  # for bookkeeping in the midst of a recording
traced = torch._C._EnableTorchFunction  # for the parts of such bookkeeping that belong in the trace
_USUAL = ("tgt", "decoder_input_ids", "input_ids")
MASK_OF = {"input_ids": "attention_mask", "decoder_input_ids": "decoder_attention_mask"}  # in Hugging Face models


def argument_names(module: nn.Module) -> list[str]:
    return list(inspect.signature(module.forward).parameters)


class Target:
    """The argument of `forward` that takes the decoder's tokens."""

    def __init__(self, prepared: Prepared, section: str, name: str | None) -> None:
        self.blame, self.section = prepared.scenario.blame, section
        accepted = [*argument_names(prepared.model), *prepared.inputs]
        tensors = [key for key, value in prepared.inputs.items() if isinstance(value, Tensor)]
        if name is None:
            name = next((usual for usual in _USUAL if usual in accepted), tensors[0] if len(tensors) == 1 else None)
        if name is None:
            raise self.blame(section, "which input holds the target tokens is not clear. Name it with `target`.")
        if name not in accepted:
            raise self.blame(f"{section}.target", f"forward takes no {name!r}.{suggest(name, accepted)}")
        self.name = name
        self.sequence_first = tuple(prepared.axes.get(name, ())) == ("position", "batch")
        given = prepared.inputs.get(name)
        self.tokens: Tensor | None = self.layout(given) if are_token_ids(given) else None  # (batch, position)

    def layout(self, tensor: Tensor) -> Tensor:
        """From the model's layout to (batch, position, …), or back."""
        return tensor.transpose(0, 1) if self.sequence_first else tensor

    def logits(self, output: Any, tokens: Tensor) -> Tensor:
        """What the model returned for these tokens, as (batch, position, vocab)."""
        found = main_output(output)
        logits = self.layout(found) if found is not None and found.dim() == 3 else found
        if why := why_not_logits(logits, tokens):
            raise self.blame(self.section, f"the model {why}")
        assert logits is not None
        return logits


def why_not_logits(found: Tensor | None, tokens: Tensor) -> str | None:
    if found is None or found.shape[:-1] != tokens.shape:
        what = "no floating-point tensor" if found is None else f"shape {tuple(found.shape)}"
        return f"returned {what} for tokens of shape {tuple(tokens.shape)}. Return logits, as (batch, position, vocab)."
    with untraced():
        rows = found.detach()[:, 0].float()
        if rows.min() >= 0 and (rows.sum(dim=-1) - 1).abs().max() < 1e-3:
            return "returned probabilities, which would go through softmax twice. Return the logits from before it."
    return None


def are_token_ids(value: Any) -> TypeGuard[Tensor]:
    integers = (torch.int64, torch.int32)
    return isinstance(value, Tensor) and value.dim() == 2 and value.numel() > 0 and value.dtype in integers


def main_output(output: Any) -> Tensor | None:
    """The `logits` of what a model returned, else its first floating-point tensor."""
    if isinstance(output, Tensor):
        return output if output.is_floating_point() else None
    if isinstance(output, tuple | list):
        members = list(output)
    else:
        fields = output if isinstance(output, Mapping) else getattr(output, "__dict__", {})
        members = [fields["logits"]] if "logits" in fields else list(fields.values())
    return next((member for member in members if isinstance(member, Tensor) and member.is_floating_point()), None)
