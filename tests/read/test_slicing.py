import numpy as np
import pytest
import torch

import tracer
from tracer.models import TransformerEncoder
from tracer.read.selection import select
from tracer.read.slicing import parse_slice, pick


@pytest.fixture(scope="module")
def trace():
    torch.manual_seed(0)
    return tracer.trace(TransformerEncoder(9, 8, 4, 8, 2), torch.randint(9, (4, 4)))


@pytest.mark.parametrize(
    ("text", "index"),
    [("batch=1,head=3", np.s_[1, 3]), ("head=-1, key=1:", np.s_[:, 3, :, 1:]), ("batch=2", np.s_[2])],
)
@pytest.mark.parametrize("name", ["blks.block0.attention.attention:weights", ":folded_weights"])
def test_names_choose_the_same_cells_folded_or_not(trace, name, text, index):
    expected = trace["blks.block0.attention.attention:weights"].value[index]
    np.testing.assert_array_equal(trace[name].value[pick(trace[name], parse_slice(text))], expected)


@pytest.mark.parametrize("text", ["batch=4", "batch=x", "batch=0,batch=1", "batch=2:1", "batch=0，head=1"])
def test_a_bad_slice_is_refused(trace, text):
    with pytest.raises(tracer.BadInput, match="--slice"):
        pick(trace[""], parse_slice(text))


def test_depth_counts_from_the_outermost_chosen_module(trace):
    def outputs(only, depth):
        return [step.name for step in select(trace, only, depth) if step.role == "output"]

    assert outputs((), 0) == [""]
    assert outputs((), 1) == ["embedding", "pos_encoding", "blks.block0", "blks.block1", ""]
    assert outputs(["blks.block1.ffn*"], 1) == [f"blks.block1.ffn{end}" for end in (".dense1", ".relu", ".dense2", "")]
