import torch
from torch import nn


class PositionWiseFFN(nn.Module):
    def __init__(self, num_hiddens, ffn_num_hiddens, dropout=0.0):
        super().__init__()
        self.fc2 = nn.Linear(ffn_num_hiddens, num_hiddens)
        self.fc1 = nn.Linear(num_hiddens, ffn_num_hiddens)
        self.drop = nn.Dropout(dropout)

    def forward(self, X):
        hidden = torch.relu(self.fc1(X))
        hidden = self.drop(hidden)
        return self.fc2(hidden)
