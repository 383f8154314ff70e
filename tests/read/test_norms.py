import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tracer
from tracer.read.norms import find_norms


def norms_in(function):
    model = nn.Identity()
    model.forward = function
    return find_norms(tracer.trace(model, torch.randn(2, 3, 8)))


@pytest.mark.parametrize(
    ("function", "axes", "unbiased", "eps", "outside"),
    [
        (lambda x: F.layer_norm(x, (3, 8), eps=0.1), [(1, 2), (1, 2)], False, 0.1, False),
        (lambda x: (x - x.mean(-1, True)) / (x.std(-1, keepdim=True) + 1e-6), [(2,), (2,)], True, 1e-6, True),
        (lambda x: (c := x - x.mean(0)) / ((c * c).sum(2, True) / 7 + 0.5).sqrt(), [(0,), (2,)], True, 0.5, False),
        (lambda x: x * torch.rsqrt(x.double().pow(2).mean(-1, True) + 1e-6), [(2,)], False, 1e-6, False),
        (lambda x: (x - (s := torch.var_mean(x, 1, False, True))[1]) / s[0] ** 0.5, [(1,), (1,)], False, 0.0, False),
    ],
)
def test_a_norm_is_read_from_its_operations(function, axes, unbiased, eps, outside):
    [norm] = norms_in(function)
    assert norm.input.role == "input"
    assert ([pool.axes for pool in norm.pools], bool(norm.unbiased)) == (axes, unbiased)
    assert (norm.eps, norm.eps_outside) == (eps, outside)


@pytest.mark.parametrize("function", [lambda x: x.exp() / x.exp().sum(-1, True), lambda x: x.square().mean()])
def test_a_softmax_or_a_loss_is_no_norm(function):
    assert norms_in(function) == []
