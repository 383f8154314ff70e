"""Find the bug: a loss that falls and then explodes
This script has one mistake, and the model is right. Compare `step1` with `step2`: what does each update act on?

找错误：先下降、后爆炸的损失
这个脚本有一个错误，模型本身是对的。比较 `step1` 和 `step2`：每一次更新依据的是什么？
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
text = "the cat sat on the mat and the dog lay on a rug."
letters = sorted(set(text))
data = torch.tensor([letters.index(letter) for letter in text]).view(4, 12)


class Model(nn.Module):
    def __init__(self, vocab, width):
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocab, width), nn.Embedding(12, width)
        self.qkv, self.head = nn.Linear(width, 3 * width), nn.Linear(width, vocab)

    def forward(self, ids):
        x = self.tokens(ids) + self.places(torch.arange(ids.shape[1]))
        q, k, v = self.qkv(x).chunk(3, -1)
        context = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.head(x + context)


model = Model(len(letters), 16)
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
optimizer.zero_grad()
for step in range(41):
    logits = model(data[:, :-1])
    loss = F.cross_entropy(logits.flatten(0, 1), data[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    if step % 8 == 0:
        print(f"step {step:2}  loss {loss.item():.3f}")
