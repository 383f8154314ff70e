from collections import Counter

import pytest
import torch
from page.subjects import lesson, of, small
from zoo.catalogue import STYLES

import tracer
from tracer.views.boxes import levels


def special(level):
    return [(arrow.kind, arrow.source.path, arrow.target.path) for arrow in level.arrows if arrow.kind != "plain"]


def test_residual_paths_and_cross_attention_of_the_built_in_model():
    found = {level.call.name: level for level in levels(small())}
    assert special(found[""]) == [("cross", "encoder.blks.block1", f"decoder.blks.block{i}") for i in (0, 1)]
    assert special(found["decoder.blks.block0"]) == [
        ("residual", "X", "addnorm1"),
        ("cross", "enc_outputs", "attention2"),
        ("residual", "addnorm1", "addnorm2"),
        ("residual", "addnorm2", "addnorm3"),
    ]
    assert special(found["encoder.pos_encoding"]) == []


@pytest.mark.parametrize("norm_first", [False, True])
def test_they_are_found_in_torchs_own_layer(norm_first):
    layer = torch.nn.TransformerDecoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first)
    top = levels(tracer.trace(layer, torch.randn(2, 3, 8), torch.randn(2, 4, 8)))[0]
    assert Counter(kind for kind, _, _ in special(top)) == {"residual": 3, "cross": 1}
    assert ("cross", "memory", "multihead_attn") in special(top)


def test_only_stacks_of_blocks_are_drawn_open():
    (block,) = lesson("encoder-block")
    assert [box.path for box in levels(block)[0].boxes if box.call] == ["attention", "addnorm1", "ffn", "addnorm2"]


def test_generation_is_a_chain_of_calls_with_the_first_inputs_only():
    (trace,) = lesson("translate")
    kinds = Counter(box.kind for box in levels(trace)[0].boxes)
    assert kinds == {"module": 1 + len(trace.meta["generation"]), "input": 3}


def test_a_sum_without_a_learnt_branch_is_no_residual():
    assert special(levels(of(lambda x: x + x.sin(), torch.ones(2)))[0]) == []


@pytest.mark.parametrize("name", STYLES)
def test_every_operation_is_drawn_once_and_arrows_run_forward(name):
    trace = tracer.trace(STYLES[name].build(), **STYLES[name].inputs())
    found = levels(trace)
    opened = {level.call for level in found if level.call}
    drawn = [step for level in found for box in level.boxes if box.call not in opened for step in box.inside]
    drawn += [step for level in found for step in level.aside]
    assert Counter(step for step in drawn if step.role == "op") == Counter(s for s in trace.steps if s.role == "op")
    for level in found:
        assert all(level.boxes.index(arrow.source) < level.boxes.index(arrow.target) for arrow in level.arrows)
