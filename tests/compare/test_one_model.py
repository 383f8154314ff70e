"""Two runs of one model."""

import copy
import math

import pytest
import torch
from torch import nn
from zoo.catalogue import CODES, EVERY

import tracer
from tracer.models import AddNorm, EncoderBlock, Transformer

X = torch.randn(3, 5, 16, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def block():
    return EncoderBlock(16, 4, 32, use_bias=True).eval()


def recorded(model, x, **options):
    with tracer.record(model, **options) as trace:
        model(x)
    return trace


def trained(model, lr=0.1, loss=lambda y: (y * X).sum()):
    model = copy.deepcopy(model)
    optimiser = torch.optim.SGD(model.parameters(), lr)
    with tracer.record(model) as trace:
        loss(model(X)).backward()
        optimiser.step()
    return trace


def test_a_run_equals_its_saved_self(block, tmp_path):
    x = X.clone()
    x[0, 0, 0] = math.nan
    trace = tracer.trace(block, x, torch.tensor([5, 3, 2]))
    trace.save(tmp_path / "a.trace")
    found = tracer.diff(trace, tracer.load(tmp_path / "a.trace"))
    assert (found.same, found.first, set(found.counts)) == (True, None, {"same"})


def test_it_says_how_many_how_much_and_where(block):
    x = X.clone()
    x[1, 2, 3] += 0.5
    first = tracer.diff(tracer.trace(block, X), tracer.trace(block, x)).first
    gap = first.pair.gap
    assert (first.a.name, first.code) == (":X", "input")
    assert (gap.cells, gap.total, gap.at, gap.largest) == (1, 240, (1, 2, 3), pytest.approx(0.5))


def test_another_batch_size_is_another_input(block):
    first = tracer.diff(tracer.trace(block, X), tracer.trace(block, X[:2])).first
    assert (first.code, first.a.shape, first.b.shape) == ("input", (3, 5, 16), (2, 5, 16))


def test_equal_outputs_do_not_hide_other_inputs():
    ones = torch.ones(2, 3, 4)
    a, b = tracer.trace(AddNorm(4), ones, ones), tracer.trace(AddNorm(4), 2 * ones, ones)
    assert torch.equal(a.output, b.output)
    assert tracer.diff(a, b).first.code == "input"


@pytest.mark.parametrize("name", ["attention.W_k.weight", "ffn.dense2.bias", "addnorm1.ln.weight"])
def test_a_changed_weight_is_reported_where_it_is_read(block, name):
    before = tracer.trace(block, X)
    block.get_parameter(name).data.view(-1)[-1] += 1e-4
    first = tracer.diff(before, tracer.trace(block, X)).first
    assert (first.code, first.a.module, first.weights.gap.cells) == ("weights", name.rpartition(".")[0], 1)
    assert first.a.source.file.endswith(("attention.py", "layers.py"))


@pytest.mark.parametrize(
    ("dropout", "code", "name"),
    [
        (0.5, "dropout", "encoder.pos_encoding.dropout:dropout"),
        (0.0, "future-leak", "decoder.blks.block0.attention1.attention:masked_scores"),
    ],
)
def test_eval_against_train(dropout, code, name):
    model, ids = Transformer(20, 8, 2, 16, 2, dropout=dropout, quirks="d2l"), torch.ones(2, 6, dtype=torch.long)
    a, b = (tracer.trace(model.train(mode), ids, ids, torch.tensor([3, 2])) for mode in (False, True))
    first = tracer.diff(a, b).first
    assert (first.code, first.b.name) == (code, name)


def test_a_cache_that_restarts_its_positions():
    def decoded(quirks):
        torch.manual_seed(0)
        model = Transformer(20, 8, 2, 16, 1, quirks=quirks).eval()
        with tracer.record(model) as trace:
            state = model.decoder.init_state(model.encoder(torch.tensor([[3, 4, 5]])))
            for token in (1, 7, 9):
                model.decoder(torch.tensor([[token]]), state)
        return trace

    first = tracer.diff(decoded("position-zero"), decoded(None)).first
    assert (first.code, first.a.name) == ("position", "decoder.pos_encoding#2:encoded")


class Sums(nn.Module):
    def forward(self, x, extra):
        x = x + 1
        if extra is not None:
            x = x + extra
        x = x + 2
        return x + 3


@pytest.mark.parametrize("extra", [0, 0.5])
def test_an_added_step_does_not_misalign_the_rest(extra):
    found = tracer.diff(tracer.trace(Sums(), X, None), tracer.trace(Sums(), X, extra))
    paired = [(pair.a.args[1], pair.b.args[1]) for pair in found.pairs if pair.a and pair.b and pair.a.op == "add"]
    assert {(1, 1), (2, 2), (3, 3)} <= set(paired)
    assert found.same if extra == 0 else found.first.b.source.text == "x = x + extra"


def test_tolerances_suit_the_type_and_can_be_set(block):
    def same(dtype, change, **tolerances):
        model = copy.deepcopy(block).to(dtype)
        return tracer.diff(*(tracer.trace(model, X.to(dtype) * k) for k in (1, 1 + change)), **tolerances).same

    assert same(torch.float32, 1e-7) and not same(torch.float64, 1e-7) and not same(torch.float32, 1e-4)
    assert same(torch.float32, 1e-4, atol=1e-2) and not same(torch.float32, 1e-7, rtol=0, atol=0)


@pytest.mark.parametrize("bound", [-1, math.nan, math.inf, "0.1"])
def test_impossible_tolerances_are_refused(block, bound):
    with pytest.raises(tracer.BadInput, match="rtol"):
        tracer.diff(tracer.trace(block, X), tracer.trace(block, X), rtol=bound)


def test_only_traces_are_compared(block):
    with pytest.raises(tracer.BadInput, match="b: this is a EncoderBlock"):
        tracer.diff(tracer.trace(block, X), block)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_another_type_is_precision_unless_a_tolerance_allows_it(block, dtype):
    a, b = tracer.trace(block, X), tracer.trace(copy.deepcopy(block).to(dtype), X.to(dtype))
    assert tracer.diff(a, b).first.code == "precision"
    assert tracer.diff(a, b, atol=0.1).same


@pytest.mark.parametrize("options", [{"values": "summary"}, {"keep": "ffn"}])
def test_what_was_not_recorded_is_never_the_same(block, options):
    found = tracer.diff(recorded(block, X, **options), tracer.trace(block, X))
    assert (found.same, found.first) == (False, None)
    assert all(pair.status == "not-compared" for pair in found.pairs if pair.a.stored is None)
    assert tracer.diff(recorded(block, X + 1, **options), tracer.trace(block, X)).first


def test_gradients_and_updates_are_compared(block):
    assert tracer.diff(trained(block), trained(block)).same
    first = tracer.diff(trained(block), trained(block, lr=0.2)).first
    assert (first.reason, first.a.phase) == ("update", "update")
    first = tracer.diff(trained(block), trained(block, loss=lambda y: (y * X).mean())).first
    assert (first.a.op, first.b.op) == ("sum", "mean")


def test_a_gradient_that_differs_under_equal_values(block):
    hooked = copy.deepcopy(block)
    hooked.ffn.dense1.register_forward_hook(lambda _, __, out: out.register_hook(lambda grad: 2 * grad) and None)
    first = tracer.diff(trained(block), trained(hooked)).first
    assert (first.reason, first.a.module) == ("gradient", "ffn.dense1")


def test_a_frozen_weight(block):
    frozen = copy.deepcopy(block)
    frozen.ffn.dense1.weight.requires_grad = False
    first = tracer.diff(trained(block), trained(frozen)).first
    assert (first.code, first.b.name) == ("no-gradient", "ffn.dense1:weight")


def test_a_backward_pass_on_one_side_is_left_out(block):
    found = tracer.diff(tracer.trace(block, X), trained(block))
    assert found.same and all(pair.status == "only-b" for pair in found.pairs if pair.step.phase != "forward")


@pytest.mark.parametrize("name", EVERY)
def test_the_mistakes_of_the_zoo(name):
    style = EVERY[name]
    right = tracer.trace(style.build(layers=1), **style.inputs())
    for bug in style.bugs:
        if bug != "detached":
            first = tracer.diff(tracer.trace(style.build(bug, layers=1), **style.inputs()), right).first
            assert (bug, first.code) == (bug, CODES[bug])
            # The zoo marks missing positions at the embedding, but rotary and ALiBi runs agree until attention.
            inside = bug == "no-position" and first.reason in ("rotated", "distance")
            assert inside or first.a.source.line in style.lines(bug), bug


@pytest.mark.pretrained
def test_t5_in_bfloat16_aligns_and_shows_where_the_error_grows():
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small").eval()
    inputs = {"input_ids": torch.tensor([[37, 629, 19, 1627, 5, 1]]), "decoder_input_ids": torch.tensor([[0, 644]])}
    with torch.no_grad():
        a = tracer.trace(model, **inputs)
        found = tracer.diff(a, tracer.trace(model.bfloat16(), **inputs))
    pair, before, after = found.growth()
    assert (found.first.code, found.first.a.op, found.counts["only-a"]) == ("precision", "embedding", 0)
    assert before < after == pair.gap.relative < 0.2
