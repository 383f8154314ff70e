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
    with pytest.raises((RuntimeError, IndexError, ValueError, TypeError, AttributeError)) as caught:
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


def reversed_earlier(self, x):
    columns = x.permute(2, 1, 0)
    return x @ columns


def grown_by_its_mask(self, x):
    hidden = torch.ones(2, 1, 1, 3).bool()
    scores = x @ x.mT + hidden * -1e9
    return (scores.softmax(-1) @ x).reshape(2, 12)


def built_and_not_applied(self, x):
    doubled = x * 2
    y = nn.ReLU(doubled + 1)
    return y + x


@pytest.mark.parametrize(
    ("forward", "words"),
    [
        (reversed_earlier, ["earlier line", "columns = x.permute", "into (4, 3, 2)", "→ Swap only the last two"]),
        (grown_by_its_mask, ["hidden = torch.ones", "(2, 1, 1, 3), with 4 axes", "makes that (2, 2, 3, 3)"]),
        (built_and_not_applied, ["y = nn.ReLU(doubled", "nn.ReLU(…) builds a new layer"]),
        (lambda self, x: x if x else None, ["has 24 values", "`x is not None`"]),
        (lambda self, x: max(x, x * 2), ["needs one number"]),
        (lambda self, x: x / torch.sqrt(x.shape[-1]), ["math.sqrt"]),
        (lambda self, x: x / torch.pow(10000, 0.5), ["math.pow"]),
    ],
)
def test_the_reason_and_the_mend(forward, words):
    trace, text = shown(Lambda(forward), torch.ones(2, 3, 4))
    assert all(each in text for each in words), text
    assert "→" in to_string(failure(trace, "zh"), 200)


def test_a_mask_that_broadcasts_on_purpose_is_not_blamed_for_another_fault():
    def forward(self, x):
        scores = (x @ x.mT).masked_fill(torch.zeros(5, 1, 1, 3).bool(), 0)
        return scores + torch.ones(7)

    text = shown(Lambda(forward), torch.ones(2, 3, 4))[1]
    assert "is 3, but axis 0 of ones" in text and "The mask is" not in text


def test_a_layer_that_is_applied_is_not_called_unapplied():
    layer = nn.Linear(4, 4)
    with_typo = Lambda(lambda self, x: layer(x) * layer.in_feature)
    assert "→" not in shown(with_typo, torch.ones(2, 4))[1]
