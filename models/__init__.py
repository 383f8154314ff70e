"""The encoder-decoder Transformer, as plain PyTorch.

Submodules carry the names used in *Dive into Deep Learning*, so its checkpoints load.
"""

from .attention import DotProductAttention, MultiHeadAttention
from .decoder import DecoderBlock, DecoderState, TransformerDecoder
from .encoder import EncoderBlock, TransformerEncoder
from .layers import AddNorm, PositionalEncoding, PositionWiseFFN
from .transformer import Transformer

__all__ = [
    "AddNorm",
    "DecoderBlock",
    "DecoderState",
    "DotProductAttention",
    "EncoderBlock",
    "MultiHeadAttention",
    "PositionWiseFFN",
    "PositionalEncoding",
    "Transformer",
    "TransformerDecoder",
    "TransformerEncoder",
]
