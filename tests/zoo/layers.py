"""An encoder-decoder made of torch.nn's own layers, with the mistakes that their arguments allow."""

import torch
import torch.nn.functional as F
from torch import nn


class Layers(nn.Module):
    def __init__(self, bug=None, vocab=23, width=16, heads=4, layers=2):
        super().__init__()
        self.bug = bug
        self.words, self.places = nn.Embedding(vocab, width), nn.Embedding(32, width)
        self.core = nn.Transformer(width, heads, layers, layers, 2 * width, batch_first=True)
        for module in self.core.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.batch_first = bug != "batch-first"
        self.core.encoder.use_nested_tensor = False
        self.out = nn.Linear(width, vocab)

    def embed(self, ids):
        x = self.words(ids)  # at: no-position
        if self.bug == "position-by-batch":
            x = x + self.places.weight[: len(ids)].unsqueeze(1)  # at: position-by-batch
        elif self.bug != "no-position":
            x = x + self.places.weight[: ids.size(1)]
        if self.bug == "norm-across":
            x = F.layer_norm(x, x.shape[-2:])  # at: norm-across
        return F.dropout(x, 0.1, self.training or self.bug == "dropout-eval")  # at: dropout-eval

    def forward(self, src, tgt, src_padding):
        """`src_padding` is True at padded positions."""
        bug, source, target = self.bug, self.embed(src), self.embed(tgt)
        future = torch.ones(tgt.size(1), tgt.size(1), dtype=torch.bool).triu(0 if bug == "row-masked" else 1)
        if bug == "mask-inverted":
            future, src_padding = ~future, ~src_padding
        elif bug == "mask-added":
            future, src_padding = future.float(), src_padding.float()
        if bug in ("no-causal", "batch-first"):
            future = None
        if bug in ("no-padding", "batch-first"):
            src_padding = None
        encode, decode = self.core.encoder, self.core.decoder
        memory = encode(source, None, src_padding)  # at: no-padding mask-added mask-inverted batch-first
        if bug == "batch-first":
            memory = memory[:, :1].expand_as(target)
        if bug == "detached":
            memory = memory.detach()  # at: detached
        x = decode(target, memory, future, None, None, src_padding)  # at: no-causal row-masked
        return self.out(x)
