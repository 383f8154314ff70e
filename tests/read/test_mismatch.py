import pytest
import torch
import torch.nn.functional as F

import tracer
from tracer.read.mismatch import find_mismatch


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (lambda x, y: x @ y, ("product", 4, 5)),
        (lambda x, y: torch.matmul(other=y, input=x), ("product", 4, 5)),
        (lambda x, y: torch.baddbmm(x, x, y), ("product", 4, 5)),
        (lambda x, y: x[0].mv(y[0, 0]), ("product", 4, 6)),
        (lambda x, y: x @ x.permute(1, 2, 0), ("broadcast", 2, 3)),
        (lambda x, y: torch.einsum("bik,bjk->bij", x, y), ("einsum", 4, 6)),
        (lambda x, y: F.linear(weight=y[0], input=x), ("linear", 4, 6)),
        (lambda x, y: F.scaled_dot_product_attention(x, y, y), ("attention", 4, 6)),
        (lambda x, y: F.scaled_dot_product_attention(x, x, y), ("attention", 3, 5)),
        (lambda x, y: F.layer_norm(x, [6]), ("norm", (6,), (4,))),
        (lambda x, y: x.view(5, 5), ("reshape", 24, (5, 5), 25)),
        (lambda x, y: torch.reshape(x, shape=(5, -1)), ("reshape-rest", 24, (5, -1), 5)),
        (lambda x, y: torch.cat([x, y], dim=-2), ("join", 4, 6)),
        (lambda x, y: torch.stack([x, y], 1), ("join", 3, 5)),
        (lambda x, y: x + y, ("broadcast", 4, 6)),
        (lambda x, y: F.embedding(torch.arange(5), x[0]), ("position", 4, 3, 2)),
        (lambda x, y: F.embedding((7 * x).long(), x[0]), ("token", 7, 3, 2)),
        (lambda x, y: x @ x.mT.double(), None),
        (lambda x, y: x.sum() @ y.sum(), None),
        (lambda x, y: x.mT.view(-1), None),
        (lambda x, y: int("must match"), None),
    ],
)
def test_the_sizes_that_disagree(line, expected):
    with pytest.raises((RuntimeError, IndexError, ValueError)) as raised:
        tracer.trace(line, torch.ones(2, 3, 4), torch.ones(2, 5, 6))
    failure = raised.value.trace.failure
    found = find_mismatch(failure.step, failure.message)
    assert (found and (found.rule, *(size.size for size in found.sizes), *found.numbers)) == expected
