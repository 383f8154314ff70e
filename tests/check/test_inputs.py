"""Ways to feed a model: layouts, masks as arguments, state. What we change in the inputs must keep them consistent."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from zoo.catalogue import STYLES
from zoo.conditions import examined

future = nn.Transformer.generate_square_subsequent_mask


def codes(model, inputs, **declared):
    report = examined(model.eval(), inputs, **declared)
    assert report.trace.failure is None
    return [finding.code for finding in report.findings]


def padding(lengths, size):
    return torch.arange(size) >= torch.tensor(lengths)[:, None]


def transformer_inputs(lengths, source, target, batch_first):
    src, tgt = (torch.ones(len(lengths), size, 8) for size in (source, target))
    masks = {name: padding(lengths, source) for name in ("src_key_padding_mask", "memory_key_padding_mask")}
    src, tgt = (src, tgt) if batch_first else (src.transpose(0, 1), tgt.transpose(0, 1))
    return {"src": src, "tgt": tgt, "tgt_mask": future(target), **masks}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("lengths", "source", "target", "batch_first"),
    [
        ([7, 7], 7, 5, True),
        ([7, 3], 7, 7, False),
        ([4, 3, 1, 2], 4, 4, False),
        ([5], 7, 5, False),
        ([150, 9], 150, 90, True),
    ],
)
def test_torchs_transformer_passes_with_its_masks_as_arguments(lengths, source, target, batch_first):
    model = nn.Transformer(8, 2, 1, 1, 16, batch_first=batch_first, norm_first=batch_first)
    inputs = transformer_inputs(lengths, source, target, batch_first)
    report = examined(model.eval(), inputs)
    assert report.findings + report.remarks == []
    assert {"future-leak", "padding-leak"} <= {entry.code for entry in report.passed}


def test_a_mask_that_the_encoder_has_and_cross_attention_lacks_is_found_with_no_padding_given():
    inputs = transformer_inputs([7, 7], 7, 5, True) | {"memory_key_padding_mask": None}
    assert codes(nn.Transformer(8, 2, 1, 1, 16, batch_first=True), inputs) == ["padding-leak"]


def test_vectors_in_a_sequence_first_layer_are_in_doubt_until_their_axes_are_named():
    layer, inputs = nn.TransformerEncoderLayer(8, 2, 16).eval(), {"src": torch.randn(10, 32, 8)}
    report = examined(layer, inputs)
    assert (report.findings, [remark.code for remark in report.remarks]) == ([], ["batch-leak"])
    assert codes(layer, inputs, axes={"src": ("batch", "position", "feature")}) == ["batch-leak"]
    assert codes(layer, {"src": torch.randn(2, 4, 8)}) == ["batch-leak"]
    inputs = {"src": torch.randn(2, 5, 8)}
    assert codes(layer, inputs) == ["batch-leak"]
    assert codes(layer, inputs, axes={"src": ("position", "batch", "feature")}) == []


def test_attention_with_three_inputs_of_its_own():
    attention = nn.MultiheadAttention(8, 2, batch_first=True)
    inputs = {name: torch.randn(2, 5, 8) for name in ("query", "key", "value")}
    assert codes(attention, inputs, causal=["query"]) == ["future-leak"]
    assert codes(attention, inputs | {"attn_mask": future(5) == 0}) == ["mask-inverted"]
    assert codes(attention, inputs | {"attn_mask": future(5)}, causal=["query"]) == []


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (lambda: nn.LSTM(8, 8), (5, 2, 8)),
        (lambda: nn.LSTM(8, 8, batch_first=True), (2, 5, 8)),
        (lambda: nn.Conv1d(8, 8, 3, padding=1), (2, 8, 5)),
        (lambda: nn.LazyLinear(2), (2, 5, 8)),
        (lambda: nn.Linear(8, 2), (0, 5, 8)),
        (nn.Identity, ()),
    ],
)
def test_a_model_with_no_attention_is_not_accused(model, shape):
    assert codes(model(), {"input": torch.randn(shape)}) == []


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.model, self.norm = STYLES["nano"].build(layers=1), nn.BatchNorm1d(23)
        self.calls, self.history = 0, []

    def forward(self, idx):
        self.calls += 1
        self.history.append(random.random() + np.random.rand())
        logits = self.model(idx) * self.calls
        self.norm(logits.mT)
        idx.zero_()
        return logits


def test_the_model_its_inputs_and_the_random_state_are_left_as_they_were():
    model, inputs = Stateful().train(), STYLES["nano"].inputs()
    model.model.h.eval()
    model.norm.requires_grad_(False)
    model.model.wpe.weight.grad = torch.ones(32, 16)

    def state():
        return (
            [(module.training, len(module._forward_hooks)) for module in model.modules()],
            [tensor.tolist() for tensor in (*model.state_dict().values(), inputs["idx"], torch.get_rng_state())],
            [None if each.grad is None else each.grad.tolist() for each in model.parameters()],
            (model.calls, list(model.history), random.getstate(), np.random.get_state()[1].tolist()),
        )

    before = state()
    report = examined(model, inputs, causal=["idx"])
    assert state() == before
    assert "future-leak" in [entry.code for entry in report.passed]


@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("name", "remarks"),
    [("google-t5/t5-small", ["scale"]), ("distilbert/distilgpt2", []), ("distilbert/distilbert-base-uncased", [])],
)
def test_real_models_give_no_finding(name, remarks):
    model = pytest.importorskip("transformers").AutoModel.from_pretrained(name)
    ids = torch.randint(1000, 2000, (2, 5))
    inputs = {"input_ids": ids, "attention_mask": (~padding([5, 3], 5)).long()}
    inputs |= {"decoder_input_ids": ids[:, :3]} if model.config.is_encoder_decoder else {}
    report = examined(model.eval(), inputs, pretrained=True)
    assert (report.findings, [remark.code for remark in report.remarks]) == ([], remarks)
    assert {"padding-leak", "position", "norm", "no-gradient"} <= {entry.code for entry in report.passed}
