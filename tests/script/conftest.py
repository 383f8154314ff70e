import textwrap
from contextlib import ExitStack
from pathlib import Path

import pytest

from tracer.script.loops import Loops
from tracer.script.session import run
from tracer.script.sources import open_file

# A language model with `model`, `optimizer`, `batch()` and `loss_of()`, for the scripts that follow it.
PRELUDE = """\
import sys
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
letters = list("abcdefg")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places, self.head = nn.Embedding(7, 4), nn.Embedding(16, 4), nn.Linear(4, 7)

    def forward(self, ids):
        x = F.dropout(self.words(ids) + self.places(torch.arange(ids.shape[1])), 0.1, self.training)
        return self.head(x + F.scaled_dot_product_attention(x, x, x, is_causal=True))


def batch():
    text = torch.randint(7, (3, 6))
    return text[:, :-1], text[:, 1:]


def loss_of(ids, targets):
    return F.cross_entropy(model(ids).mT, targets)


model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Write train.py, in a folder that is the current one."""
    monkeypatch.chdir(tmp_path)

    def write(body, prelude=PRELUDE, name="train.py"):
        Path(name).write_text(prelude + textwrap.dedent(body), encoding="utf-8")
        return Path(name)

    return write


@pytest.fixture
def watch(script):
    """Write a script and run it. With `seconds=0` it is out of time from the start."""

    def go(body, seconds=600, **options):
        with ExitStack() as undo:
            loops = Loops()
            parts = open_file(script(body, **options), [], loops, undo)
            return run("train", parts, loops, seconds, True, Path("aside").absolute())

    return go
