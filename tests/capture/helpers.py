import numpy as np
import torch
from torch import nn


class Lambda(nn.Module):
    """A model whose forward is `function(self, …)`, with the given children and parameters."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def same(value, expected):
    expected = expected.detach().resolve_conj() if isinstance(expected, torch.Tensor) else torch.tensor(expected)
    if expected.dtype == torch.bfloat16:
        value, expected = value.astype(np.float32), expected.float()
    np.testing.assert_array_equal(value, expected.numpy())
    assert value.shape == tuple(expected.shape)


def hooks(model):
    tables = ("_forward_hooks", "_forward_pre_hooks", "_forward_pre_hooks_with_kwargs", "_forward_hooks_always_called")
    return [list(getattr(module, table)) for module in model.modules() for table in tables]
