from step1_attention import DotProductAttention
from torch import nn


class MultiHeadAttention(nn.Module):
    def __init__(self, num_hiddens, num_heads):
        super().__init__()
        self.h, self.d_k = num_heads, num_hiddens // num_heads
        self.out = nn.Linear(num_hiddens, num_hiddens)
        self.wv = nn.Linear(num_hiddens, num_hiddens)
        self.wq = nn.Linear(num_hiddens, num_hiddens)
        self.wk = nn.Linear(num_hiddens, num_hiddens, bias=False)
        self.attend = DotProductAttention()

    def split(self, x):
        return x.view(x.size(0), -1, self.h, self.d_k).transpose(1, 2)

    def forward(self, queries, keys, values, mask=None):
        v = self.split(self.wv(values))
        k = self.split(self.wk(keys))
        q = self.split(self.wq(queries))
        context = self.attend(q, k, v, mask)
        merged = context.transpose(1, 2).contiguous().view(queries.shape)
        return self.out(merged)
