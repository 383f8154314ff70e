"""The whole encoder-decoder."""

from torch import Tensor, nn

from .decoder import TransformerDecoder
from .encoder import TransformerEncoder
from .layers import NormShape
from .quirks import Quirks


class Transformer(nn.Module):
    """Source and target token ids to the logits of each next target token, (batch, position, vocab)."""

    def __init__(
        self,
        vocab_size: int,
        num_hiddens: int,
        num_heads: int,
        ffn_num_hiddens: int,
        num_layers: int,
        norm_shape: NormShape | None = None,
        dropout: float = 0.0,
        use_bias: bool = False,
        quirks: Quirks = None,
        tgt_vocab_size: int | None = None,
    ) -> None:
        super().__init__()
        shared = (num_hiddens, num_heads, ffn_num_hiddens, num_layers, norm_shape, dropout, use_bias)
        self.encoder = TransformerEncoder(vocab_size, *shared)
        self.decoder = TransformerDecoder(tgt_vocab_size or vocab_size, *shared, quirks)

    def forward(self, src: Tensor, tgt: Tensor, valid_lens: Tensor | None = None) -> Tensor:
        """`valid_lens` holds the length of each source sentence, padding left out."""
        enc_outputs = self.encoder(src, valid_lens)  # (batch, source position, feature)
        state = self.decoder.init_state(enc_outputs, valid_lens)
        logits: Tensor = self.decoder(tgt, state)
        return logits
