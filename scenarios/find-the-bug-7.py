"""Find the bug: a model that learns its text and cannot recite it
This script has one mistake, and the training is right. In `generate`, compare the first pass with the later ones.

找错误：学会了却背不出来的模型
这个脚本有一个错误，训练部分是对的。在 `generate` 里，比较第一次前向传播和后面几次。
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
lines = ["a cat naps in a basket", "a dog naps in a kennel", "a hen naps in a corner", "a fox naps in a burrow"]
letters = sorted(set("".join(lines)))
data = torch.tensor([[letters.index(letter) for letter in line] for line in lines])


class Model(nn.Module):
    def __init__(self, vocab, width):
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocab, width), nn.Embedding(22, width)
        self.qkv, self.head = nn.Linear(width, 3 * width), nn.Linear(width, vocab)
        self.register_buffer("visible", torch.ones(22, 22).tril().bool())

    def forward(self, ids, cache=None):
        start = 0 if cache is None else cache[0].shape[1]
        length = ids.shape[1]
        end = start + length
        x = self.tokens(ids) + self.places(torch.arange(start, end))
        q, k, v = self.qkv(x).chunk(3, -1)
        if cache is not None:
            k, v = torch.cat([cache[0], k], 1), torch.cat([cache[1], v], 1)
        scores = q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])
        weights = scores.masked_fill(~self.visible[:length, :end], -math.inf).softmax(-1)
        return self.head(x + weights @ v), (k, v)


model = Model(len(letters), 24)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(100):
    logits, _ = model(data[:, :-1])
    loss = F.cross_entropy(logits.flatten(0, 1), data[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")

model.eval()
ids = new = data[:, :3]
cache = None
with torch.no_grad():
    while ids.shape[1] < 22:
        logits, cache = model(new, cache)
        new = logits[:, -1:].argmax(-1)
        ids = torch.cat([ids, new], 1)
for row in ids:
    print("".join(letters[index] for index in row))
