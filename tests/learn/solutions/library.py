"""As little as can be written with torch's own layers, sequence first."""

import torch
import torch.nn.functional as F
from torch import nn


def hidden(mask, batch, heads, queries, keys):
    return None if mask is None else ~mask.expand(batch, heads, queries, keys).reshape(-1, queries, keys)


class DotProductAttention(nn.Module):
    def forward(self, q, k, v, m=None):
        return F.scaled_dot_product_attention(q, k, v, attn_mask=m)


class MultiHeadAttention(nn.Module):
    def __init__(self, d_model, heads, dropout=0.1):
        super().__init__()
        self.inner = nn.MultiheadAttention(d_model, heads, dropout, batch_first=True)

    def forward(self, q, k, v, mask):
        return self.inner(q, k, v, attn_mask=hidden(mask, len(q), self.inner.num_heads, q.size(1), k.size(1)))


class PositionWiseFFN(nn.Sequential):
    def __init__(self, d, ff, p):
        super().__init__(nn.Linear(d, ff), nn.Dropout(p), nn.ReLU(inplace=True), nn.Linear(ff, d))


class PositionalEncoding(nn.Module):
    def __init__(self, d, p=0.0, max_len=5000):
        super().__init__()
        angles = torch.outer(torch.arange(max_len), 10000 ** (-torch.arange(0, d, 2) / d))
        self.table = nn.Embedding.from_pretrained(torch.stack([angles.sin(), angles.cos()], -1).flatten(1))
        self.p = p

    def forward(self, x):
        x += self.table(torch.arange(x.size(1)))
        return F.dropout(x, self.p, self.training)


class EncoderLayer(nn.Module):
    def __init__(self, d, heads, ff, p):
        super().__init__()
        self.heads, self.layer = heads, nn.TransformerEncoderLayer(d, heads, ff, p, batch_first=True)

    def forward(self, x, mask=None):
        return self.layer(x, hidden(mask, len(x), self.heads, x.size(1), x.size(1)))


class DecoderLayer(nn.TransformerDecoderLayer):
    def __init__(self, d, heads, ff, p):
        super().__init__(d, heads, ff, p)

    def forward(self, x, memory, mask=None):
        causal = nn.Transformer.generate_square_subsequent_mask(x.size(1))
        padding = None if mask is None else ~mask[:, 0, 0]
        y = super().forward(x.transpose(0, 1), memory.transpose(0, 1), causal, memory_key_padding_mask=padding)
        return y.transpose(0, 1)


class Transformer(nn.Module):
    def __init__(self, vocab_size, num_hiddens, num_heads, ffn_num_hiddens, num_layers, dropout=0.0):
        super().__init__()
        sizes = (num_hiddens, num_heads, ffn_num_hiddens, dropout)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(*sizes, batch_first=True), num_layers)
        self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(*sizes, batch_first=True), num_layers)
        self.table = nn.Embedding(vocab_size, num_hiddens)
        self.positions = PositionalEncoding(num_hiddens, dropout)

    def embed(self, tokens):
        return self.positions(self.table(tokens) * self.table.embedding_dim**0.5)

    def forward(self, src, tgt, valid_lens=None):
        padding = None if valid_lens is None else torch.arange(src.size(1)) >= valid_lens.unsqueeze(1)
        memory = self.encoder(self.embed(src), src_key_padding_mask=padding)
        causal = nn.Transformer.generate_square_subsequent_mask(tgt.size(1))
        return self.decoder(self.embed(tgt), memory, causal, memory_key_padding_mask=padding) @ self.table.weight.T
