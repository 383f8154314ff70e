"""What the loss and generation both need from any model: which input is the target, and which output the logits."""

from typing import Any

from torch import Tensor

from ..errors import suggest
from .arguments import are_token_ids, argument_names
from .outputs import main_output, why_not_logits
from .prepare import Prepared

_USUAL = ("tgt", "decoder_input_ids", "input_ids")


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
        """Transpose from the model's layout to (batch, position, …), or back."""
        return tensor.transpose(0, 1) if self.sequence_first else tensor

    def logits(self, output: Any, tokens: Tensor) -> Tensor:
        """Return the logits in the model's output for these tokens, as (batch, position, vocab)."""
        found = main_output(output)
        logits = self.layout(found) if found is not None and found.dim() == 3 else found
        if why := why_not_logits(logits, tokens):
            raise self.blame(self.section, f"the model {why}")
        assert logits is not None
        return logits
