"""What is shown when forward raises."""

import pytest
import torch
from capture.helpers import Lambda
from torch import nn
from torch.nn import functional as F

import tracer
from tracer.views.failure import failure
from tracer.views.output import to_string


def shown(model, *inputs, lang="en"):
    with pytest.raises((RuntimeError, IndexError, ValueError)) as caught:
        tracer.trace(model, *inputs)
    return caught.value.trace, to_string(failure(caught.value.trace, lang), 200)


class Forgetful(nn.Module):
    def forward(self, x):
        q, k = x * 2, x * 3
        scores = q @ k
        return scores.softmax(-1)


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_the_line_its_operands_and_the_sizes(lang, snapshot):
    model = nn.Sequential(nn.Embedding(9, 4), Forgetful())
    trace, text = shown(model, torch.ones(2, 3, dtype=torch.long), lang=lang)
    assert trace.steps[-1].name == "1:k"
    assert text == snapshot


@pytest.mark.parametrize(
    ("forward", "sizes"),
    [
        (lambda self, x: F.linear(x, torch.ones(6, 5)), "is 4, but axis 1 of ones"),
        (lambda self, x: x + torch.ones(5, 4), "is 3, but axis 0 of ones"),
        (lambda self, x: x.masked_fill(torch.ones(2, 4).bool(), 0), "is 3, but axis 0 of bool"),
        (lambda self, x: x.view(2, 5, -1), "24 elements, but the shape (2, 5, -1) needs a multiple of 10"),
        (lambda self, x: x.reshape((5, 5)), "24 elements, but the shape (5, 5) holds 25"),
        (lambda self, x: torch.cat([x, x[:, :2]], dim=2), "is 3, but axis 1 of getitem"),
        (lambda self, x: torch.einsum("bqd,bdk->bqk", x, x), "the same letter"),
        (lambda self, x: F.layer_norm(x, [100, 4]), "ends in (100, 4), but the input's ends in (3, 4)"),
        (lambda self, x: F.embedding(x.long() * 7, x[0]), "Token id 7 is outside the table, whose 3 rows"),
        (lambda self, x: F.scaled_dot_product_attention(x, x[..., :2], x), "is 4, but axis 2 of getitem"),
    ],
)
def test_the_sizes_that_disagree(forward, sizes):
    assert sizes in shown(Lambda(forward), torch.ones(2, 3, 4))[1]


@pytest.mark.parametrize(
    "forward", [lambda self, x: x @ x.mT.double(), lambda self, x: x.mT.view(24), lambda self, x: int("x")]
)
def test_sizes_are_not_blamed_for_other_faults(forward):
    trace, text = shown(Lambda(forward), torch.ones(2, 3, 4))
    assert trace.failure.type in text
    assert "test_failure.py" in text
    assert "disagree" not in text


@pytest.mark.parametrize(
    ("indices", "words"),
    [
        (lambda ids: torch.arange(ids.shape[1]), "position 4 is outside the position table, whose 3 rows"),
        (lambda ids: ids.ne(0).cumsum(1), "position 5 is outside the position table"),
        (lambda ids: ids, "Token id 5"),
        (lambda ids: ids[:, :3].t(), "Token id 3"),
    ],
)
def test_a_position_is_told_from_a_token_id(indices, words):
    model = Lambda(lambda self, ids: F.embedding(indices(ids), torch.ones(3, 2)))
    assert words in shown(model, torch.tensor([[1, 2, 3, 4, 5]]))[1]
