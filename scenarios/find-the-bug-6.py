"""Find the bug: a loss that stays high
This script has one mistake. Most letters come out right, yet the loss stalls. Follow the values from `head` to `loss`.

找错误：降不下去的损失
这个脚本有一个错误。大多数字母都预测对了，损失却降不下去。从 `head` 到 `loss`，逐步查看数值。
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
        return self.head(x + context).softmax(-1)


model = Model(len(letters), 16)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(101):
    output, labels = model(data[:, :-1]), data[:, 1:]
    loss = F.cross_entropy(output.flatten(0, 1), labels.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0:
        right = (output.argmax(-1) == labels).float().mean()
        print(f"step {step:3}  loss {loss.item():.3f}  right {right:.0%}")
