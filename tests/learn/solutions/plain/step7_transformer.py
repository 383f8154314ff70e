import math

import torch
from step4_positions import PositionalEncoding
from step5_encoder_layer import EncoderLayer
from step6_decoder_layer import DecoderLayer
from torch import nn


class Transformer(nn.Module):
    def __init__(self, vocab_size, num_hiddens, num_heads, ffn_num_hiddens, num_layers, dropout=0.0):
        super().__init__()
        sizes = (num_hiddens, num_heads, ffn_num_hiddens, dropout)
        self.head = nn.Linear(num_hiddens, vocab_size)
        self.tgt_table = nn.Embedding(vocab_size, num_hiddens)
        self.src_table = nn.Embedding(vocab_size, num_hiddens)
        self.decoders = nn.ModuleList([DecoderLayer(*sizes) for _ in range(num_layers)])
        self.encoders = nn.ModuleList([EncoderLayer(*sizes) for _ in range(num_layers)])
        self.positions = PositionalEncoding(num_hiddens, dropout)
        self.factor = math.sqrt(num_hiddens)

    def forward(self, src, tgt, valid_lens=None):
        mask = None
        if valid_lens is not None:
            mask = (torch.arange(src.size(1)) < valid_lens[:, None])[:, None, None, :]
        y = self.positions(self.tgt_table(tgt) * self.factor)
        x = self.positions(self.src_table(src) * self.factor)
        for layer in self.encoders:
            x = layer(x, mask)
        for layer in self.decoders:
            y = layer(y, x, mask)
        return self.head(y)
