"""The built-in Transformer, with the softmax that turns its logits into probabilities."""

from torch import Tensor

from tracer.models import Transformer


class NextToken(Transformer):
    def forward(self, src: Tensor, tgt: Tensor, valid_lens: Tensor | None = None) -> Tensor:
        logits = super().forward(src, tgt, valid_lens)
        probabilities = logits.softmax(dim=-1)  # (batch, position, vocab)
        return probabilities
