import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from zoo.catalogue import STYLES

import tracer
from tracer.read.nan_origin import find_origin
from tracer.views.nan_origin import nan_origin
from tracer.views.output import to_string


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def traced(name, bug=None):
    return tracer.trace(STYLES[name].build(bug), **STYLES[name].inputs())


def test_a_correct_mask_of_minus_infinity_is_no_origin():
    trace = traced("nano")
    assert any(step.summary.neginf for step in trace.steps)
    assert trace.nan_origin() is None
    assert nan_origin(trace, "en") is None


@given(st.data())
def test_a_corrupt_weight_is_found_behind_any_mask(data):
    style = STYLES["nano"]
    model = style.build()
    name = data.draw(st.sampled_from([name for name, _ in model.named_parameters() if name.startswith("h.")]))
    model.get_parameter(name).data.view(-1)[3] = data.draw(st.sampled_from([math.nan, math.inf]))
    origin = find_origin(tracer.trace(model, **style.inputs()))
    module, _, local = name.rpartition(".")
    assert (origin.cause, origin.other.name, origin.step.module) == ("weight", f"{module}:{local}", module)


@pytest.mark.parametrize("name", ["annotated", "nano", "book", "einsum", "loops"])
def test_a_fully_masked_row_is_found_at_the_softmax_and_names_the_mask(name):
    origin = find_origin(traced(name, "row-masked"))
    assert (origin.cause, origin.step.op) == ("masked-row", "softmax")
    assert origin.other.source.line in STYLES[name].lines("row-masked")


def hand_softmax(x):
    scores = x.masked_fill(x < 1, -math.inf)
    return (scores - scores.amax(-1, keepdim=True)).exp()


@pytest.mark.parametrize(
    ("function", "op", "cause"),
    [
        (lambda x: (x.half() * 2e4 @ x.half()).masked_fill(x < 0, -math.inf).softmax(-1), "matmul", "overflow"),
        (lambda x: (x * 100).exp() / (x * 100).exp().sum(), "exp", "overflow"),
        (lambda x: (x * 1e5).half(), "half", "overflow"),
        (lambda x: x / x.relu(), "div", "division"),
        (lambda x: x.sqrt() + 1, "sqrt", "domain"),
        (lambda x: x.relu().log() * 0, "log", "domain"),
        (lambda x: (x + (x > 0) * -math.inf).softmax(-1), "mul", "zero-times-infinity"),
        (lambda x: x.masked_fill(x < 0, -math.inf), "masked_fill", "written"),
        (lambda x: x.masked_fill(x < 0, -math.inf).sin(), "sin", "infinity"),
        (hand_softmax, "sub", "masked-row"),
        (lambda x: x.sqrt().nan_to_num() / 0, "div", "division"),
    ],
)  # fmt: skip
def test_causes(function, op, cause):
    origin = find_origin(tracer.trace(Formula(function), torch.tensor([[-1.0, 0.0], [2.0, 3.0]])))
    assert (origin.step.op, origin.cause) == (op, cause)
    assert all(origin.describe(lang) and origin.mend(lang) for lang in ("en", "zh"))


def test_an_input_that_holds_nan_is_the_origin():
    assert tracer.trace(nn.Linear(2, 2), torch.tensor([math.nan, 1.0])).nan_origin().name == ":input"


def test_a_gradient_that_is_not_finite_leads_to_the_steep_operation():
    model = nn.Sequential(nn.Linear(2, 2), Formula(lambda x: (x * 0).sqrt() + 1))
    with tracer.record(model) as trace:
        model(torch.ones(2)).sum().backward()
    origin = find_origin(trace)
    assert (origin.step.op, origin.cause) == ("sqrt", "backward")


def test_summaries_are_enough_and_a_saved_trace_agrees(tmp_path):
    style = STYLES["nano"]
    model = style.build()
    model.h[1].mlp[0].weight.data[0, 0] = math.nan
    with tracer.record(model, values="summary") as trace:
        model(**style.inputs())
    trace.save(tmp_path / "a.trace")
    assert trace.nan_origin().name == tracer.load(tmp_path / "a.trace").nan_origin().name == "h.1.mlp.0:linear"


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_view(lang, snapshot):
    assert to_string(nan_origin(traced("nano", "row-masked"), lang)) == snapshot


@pytest.mark.pretrained
def test_a_nan_planted_in_t5():
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    inputs = {"input_ids": torch.tensor([[37, 1712, 1, 0]]), "attention_mask": torch.tensor([[1, 1, 1, 0]])}
    model.decoder.block[3].layer[2].DenseReluDense.wi.weight.data[5, 7] = math.nan
    trace = tracer.trace(model, **inputs, decoder_input_ids=torch.tensor([[0, 644, 3]]))
    assert trace.nan_origin().module == "decoder.block.3.layer.2.DenseReluDense.wi"
