from step2_multi_head import MultiHeadAttention
from step3_feed_forward import PositionWiseFFN
from torch import nn


class EncoderLayer(nn.Module):
    def __init__(self, num_hiddens, num_heads, ffn_num_hiddens, dropout=0.0):
        super().__init__()
        self.norm2 = nn.LayerNorm(num_hiddens)
        self.norm1 = nn.LayerNorm(num_hiddens)
        self.ff = PositionWiseFFN(num_hiddens, ffn_num_hiddens, dropout)
        self.attn = MultiHeadAttention(num_hiddens, num_heads)
        self.drop = nn.Dropout(dropout)

    def forward(self, X, mask=None):
        attended = self.attn(X, X, X, mask)
        Y = self.norm1(X + self.drop(attended))
        return self.norm2(Y + self.drop(self.ff(Y)))
