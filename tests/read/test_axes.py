import math
from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from attention_styles import WEIGHTS, Styles, attend
from hypothesis import given
from hypothesis import strategies as st
from replay import traced
from torch import nn
from zoo.catalogue import EVERY, STYLES, ids

import tracer
from tracer import ops
from tracer.models import DotProductAttention, Transformer
from tracer.read.attention import find_attention
from tracer.read.axes.naming import name_axes

USUAL = ("batch", "head", "query", "key")
TOKENS = ("batch", "position", "feature")
TABLE = torch.zeros(1, 2, 8)


def weights(trace):
    return {attention.weights.axes for attention in find_attention(trace)}


def scrambled(trace):
    return [step for step in trace.steps if "scrambled" in step.marks]


def names(trace):
    return {step.name: step.axes for step in trace.steps}


def built_in(batch, length, heads, **more):
    model = Transformer(4 * heads, 4 * heads, heads, 4 * heads, 1, **more).eval()
    src, tgt = (torch.randint(4, (batch, length)) for _ in range(2))
    return tracer.trace(model, src, tgt, torch.full((batch,), length))


@pytest.mark.parametrize(
    ("batch", "length", "heads"), [(2, 5, 3), (4, 4, 4), (1, 5, 3), (2, 1, 3), (1, 1, 3), (1, 1, 1)]
)
def test_the_built_in_model(batch, length, heads):
    trace = built_in(batch, length, heads)
    block = "decoder.blks.block0.attention2"
    assert trace[":src"].axes == trace[":tgt"].axes == ("batch", "position")
    assert trace[":valid_lens"].axes == ("batch",)
    assert trace["encoder"].axes == trace["encoder.blks.block0.ffn.dense1"].axes == TOKENS
    assert trace[f"{block}:Q"].axes == ("batch", "head", "query", "head_dim")
    assert trace[f"{block}:K"].axes == trace[f"{block}:V"].axes == ("batch", "head", "key", "head_dim")
    assert trace[f"{block}:merged"].axes == TOKENS
    assert trace[f"{block}.attention:weights"].axes == USUAL
    assert trace["encoder:folded_weights"].axes == ("batch*head", "query", "key")
    assert trace["encoder.embedding:weight"].axes == ("vocab", "feature")
    assert trace[""].axes == ("batch", "position", "vocab")
    assert not scrambled(trace)


def test_masks_read_query_and_key():
    trace = built_in(2, 5, 3)
    assert trace["decoder.blks.block0.attention1.attention:visible"].axes == ("batch", None, "query", "key")
    assert trace["encoder.blks.block0.attention.attention:visible"].axes == ("batch", None, None, "key")


@pytest.mark.parametrize("style", WEIGHTS)
def test_names_go_by_use_in_every_way_of_writing_attention(style):
    def run(batch, length, heads, size):
        trace = tracer.trace(Styles(style, heads, size), torch.randn(batch, length, heads * size))
        assert weights(trace) == {WEIGHTS[style]}
        assert trace[":x"].axes == trace[""].axes == TOKENS
        assert not scrambled(trace)
        return trace

    assert names(run(4, 4, 4, 4)) == names(run(3, 5, 4, 6)) == names(run(2, 8, 4, 4))
    run(1, 5, 4, 6)
    run(3, 1, 4, 6)
    if style != "heads_outermost":  # there, sizes cannot tell which of two axes of size 1 joins the heads
        run(1, 1, 4, 6)


def zoo_inputs(style, batch, length):
    real, lengths = torch.ones(batch, length, dtype=torch.bool), torch.full((batch,), length)
    src, tgt = ids(batch, length), ids(batch, length, seed=2)
    return {
        "annotated": (src, tgt, real.long()),
        "nano": (src,),
        "book": (src, tgt, lengths),
        "einsum": (src.T.contiguous(), lengths),
        "layers": (src, tgt, ~real),
        "loops": (src, real),
    }[style]


ZOO = dict.fromkeys(STYLES, USUAL) | {
    "book": ("batch*head", "query", "key"),
    "einsum": ("query", "key", "batch", "head"),
    "loops": ("batch", "query", "key"),
}


@pytest.mark.parametrize("style", STYLES)
def test_the_zoo_at_any_size(style):
    def run(batch, length):
        trace = tracer.trace(STYLES[style].build(layers=1), *zoo_inputs(style, batch, length))
        order = ("position", "batch") if style == "einsum" else ("batch", "position")
        assert weights(trace) == {ZOO[style]}
        assert trace.steps[0].axes == order
        assert trace[""].axes == (("batch", "feature") if style == "loops" else (*order, "vocab"))
        assert not scrambled(trace)
        return trace

    assert names(run(4, 4)) == names(run(3, 7))
    for batch, length in ((1, 7), (3, 1), (1, 1)):
        run(batch, length)


@pytest.mark.parametrize("style", sorted(EVERY.keys() - STYLES.keys()))
def test_further_styles_have_named_weights(style):
    trace = tracer.trace(EVERY[style].build(), **EVERY[style].inputs())
    assert weights(trace) in ({USUAL}, {("batch*head", "query", "key")})
    assert not scrambled(trace)


SCRAMBLES = [(name, bug) for name, style in STYLES.items() for bug in style.bugs if "scrambled" in bug]


@cache
def two_layers(style, bug):
    return STYLES[style].build(bug, layers=2)


@cache
def names_and_marks(style, bug, batch, length):
    """Return the axes of a model's inputs, parameters and outputs, and the lines that are marked as scrambling."""
    with torch.no_grad():
        trace = tracer.trace(two_layers(style, bug), *zoo_inputs(style, batch, length))
    axes = {step.name: step.axes for step in trace.nodes if step.role in ("output", "parameter", "input")}
    return axes, trace.steps[0].axes, {step.source.line for step in scrambled(trace)}


@pytest.mark.parametrize(("batch", "length"), [(3, 7), (4, 4), (2, 8), (1, 2), (3, 6)])
@pytest.mark.parametrize(("style", "bug"), SCRAMBLES)
def test_the_scrambling_reshape_is_marked(style, bug, batch, length):
    *_, lines = names_and_marks(style, bug, batch, length)
    assert lines == STYLES[style].lines(bug)


@pytest.mark.parametrize(("batch", "length"), [(3, 7), (4, 4), (2, 8), (4, 2), (2, 4), (8, 4), (1, 4)])
@pytest.mark.parametrize(("style", "bug"), SCRAMBLES)
def test_a_scrambling_reshape_gives_no_other_step_a_wrong_name(style, bug, batch, length):
    (right, _, _), (wrong, first, _) = (names_and_marks(style, each, batch, length) for each in (None, bug))
    pairs = [
        (step, *pair) for step in wrong.keys() & right.keys() for pair in zip(wrong[step], right[step], strict=True)
    ]
    assert [step for step, name, wanted in pairs if name not in (wanted, None)] == []
    kept = [name for _, name, wanted in pairs if wanted]
    assert kept.count(None) < len(kept) / 3
    assert "position" in first


class Laid(nn.Module):
    """Attention on (b)atch, (t)oken, (h)ead and (d) in any order, with or without the permutation at either end."""

    def __init__(self, outside, inside, heads, forgets):
        super().__init__()
        self.outside, self.inside, self.heads, self.forgets = outside + "hd", inside, heads, forgets
        self.q, self.k, self.v, self.o = (nn.Linear(4 * heads, 4 * heads) for _ in range(4))

    def forward(self, x):
        outside, inside, keys = self.outside, self.inside, self.inside.replace("t", "s")
        sizes = dict(zip(outside, (*x.shape[:2], self.heads, 4), strict=True))
        order = inside if self.forgets == "split" else outside
        q, k, v = (
            layer(x).view([sizes[axis] for axis in order]).permute([order.index(axis) for axis in inside])
            for layer in (self.q, self.k, self.v)
        )
        shares = torch.einsum(f"{inside},{keys}->bhts", q, k).softmax(-1)
        y = torch.einsum(f"bhts,{keys}->{inside if self.forgets == 'merge' else outside}", shares, v)
        return x + self.o(y.reshape(x.shape))


@pytest.mark.parametrize("inside", ["bhtd", "hbtd", "htbd", "tbhd", "bthd"])
@pytest.mark.parametrize("outside", ["bt", "tb"])
def test_a_forgotten_permutation_in_any_layout_gives_no_wrong_name(outside, inside):
    wanted = TOKENS if outside == "bt" else ("position", "batch", "feature")
    for *shape, heads in [(4, 4, 4), (4, 2, 4), (2, 4, 4), (4, 4, 2), (2, 4, 2), (4, 2, 2)]:
        for forgets in (None, "split", "merge"):
            trace = tracer.trace(Laid(outside, inside, heads, forgets), torch.randn(*shape, 4 * heads))
            if forgets is None:
                assert (trace[":x"].axes, trace["o"].axes, scrambled(trace)) == (wanted, wanted, [])
                assert weights(trace) == {USUAL}
            for step in (trace[":x"], trace[""]):
                assert step.axes[-1] == "feature"
                assert all(name in (own, None) for name, own in zip(step.axes, wanted, strict=True)), (shape, forgets)


@pytest.mark.parametrize("batch", [2, 3, 4])
def test_windows_as_long_as_the_batch_are_no_scramble(batch):
    def windows(x):
        return Styles("flat_tokens", 4, 4)(x.view(-1, 4, 16)).view(x.shape)

    trace = traced(windows, torch.randn(batch, 8, 16), axes={"x": TOKENS})
    assert (trace[""].axes, scrambled(trace)) == (TOKENS, [])
    assert {axes[1:] for axes in weights(trace)} == {USUAL[1:]}

    def pooled(x):
        return Styles("flat_tokens", 4, 4)(x.view(-1, 4, 16).mean(1).view(batch, 2, 16))

    trace = traced(pooled, torch.randn(batch, 8, 16))
    assert (trace[":x"].axes[0], trace[""].axes, scrambled(trace)) == ("batch", TOKENS, [])


@pytest.mark.parametrize(
    ("reshape", "marked"),
    [
        (lambda x: x.view(2, 9, 8), True),
        (lambda x: x.view(2, 4, 6, 3), True),
        (lambda x: x.view(2, 3, 6, 4), True),
        (lambda x: x.view(2, 3, 24), False),  # frames stacked in pairs
        (lambda x: x.view(4, 3, 12), False),  # windows
        (lambda x: x.view(2, -1), False),
        (lambda x: x.view(-1, 4), False),
        (lambda x: x.view(-1, 8), False),  # blocks, as for quantising
        (lambda x: x.view(2, 6, 3, 4).transpose(1, 2).reshape(2, 3, 2, 12), False),  # as many tokens stacked as heads
        (lambda x: x.view(2, 6, 3, 4).transpose(1, 2).reshape(6, 6, 4), False),
    ],
)
def test_scrambles_without_attention(reshape, marked):
    assert bool(scrambled(traced(reshape, torch.randn(2, 6, 12), axes={"x": TOKENS}))) == marked


def test_a_view_in_place_of_a_transpose_of_batch_and_position():
    trace = traced(lambda x: x.view(5, 3, 8)[1:].view(2, 6, 8), torch.randn(3, 5, 8), axes={"x": TOKENS})
    assert trace[":view"].axes == trace[""].axes == (None, None, "feature")
    assert scrambled(trace)


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize(("batch", "length", "heads"), [(4, 4, 4), (1, 5, 2), (3, 1, 2), (1, 1, 2)])
def test_torchs_own_layers(batch_first, batch, length, heads):
    layout = TOKENS if batch_first else ("position", "batch", "feature")
    x, y = (torch.randn(*((batch, length) if batch_first else (length, batch)), 4 * heads) for _ in range(2))
    padding, future = torch.zeros(batch, length, dtype=torch.bool), torch.ones(length, length, dtype=torch.bool).triu(1)
    attention = nn.MultiheadAttention(4 * heads, heads, batch_first=batch_first).eval()
    trace = tracer.trace(attention, x, y, y, padding, attn_mask=future, average_attn_weights=False)
    assert trace[":query"].axes == trace[":key"].axes == trace["[0]"].axes == layout
    assert (trace[":key_padding_mask"].axes, trace["[1]"].axes) == (("batch", "position"), USUAL)
    assert weights(trace) == {("batch*head", "query", "key")}
    assert length == 1 or trace[":attn_mask"].axes == ("query", "key")
    model = nn.Transformer(4 * heads, heads, 1, 1, 8, batch_first=batch_first, norm_first=True).eval()
    trace = tracer.trace(model, x, y, tgt_mask=future, src_key_padding_mask=padding)
    assert trace[":src"].axes == trace[":tgt"].axes == trace[""].axes == layout
    assert weights(trace) == {USUAL}
    assert not scrambled(trace)


@pytest.mark.parametrize("quirks", ["none", "d2l"])
def test_generation_with_a_cache(quirks):
    model = Transformer(11, 8, 2, 8, 2, quirks=quirks).eval()
    with tracer.record(model) as trace:
        state, token = model.decoder.init_state(model.encoder(torch.ones(1, 3).long())), torch.zeros(1, 1).long()
        for _ in range(3):
            token = model.decoder(token, state)[:, -1].argmax(-1, keepdim=True)
    assert weights(trace) == {USUAL}
    assert trace["decoder#3"].axes == ("batch", "position", "vocab")
    assert trace["decoder#3:X"].axes == ("batch", "position")
    assert trace["decoder.blks.block1.attention1#3:K"].axes[:2] == ("batch", "head")
    assert [attention.cross for attention in find_attention(trace)] == [False] * 2 + [False, True] * 6


@pytest.mark.parametrize(
    ("shape", "expected"), [((4, 4, 4, 4), USUAL), ((4, 4, 4), ("batch", "query", "key")), ((4, 4), ("query", "key"))]
)
def test_attention_on_bare_tensors(shape, expected):
    assert weights(tracer.trace(DotProductAttention(), *torch.randn(3, *shape).clone())) == {expected}


def test_tokens_that_a_layer_makes_out_of_features():
    model = nn.Sequential(nn.Linear(4, 16), nn.Unflatten(-1, (2, 8)), nn.Flatten(1, 2), Styles("flat_tokens", 2, 4))
    trace = tracer.trace(model, torch.randn(3, 5, 4))
    assert (weights(trace), trace[""].axes, scrambled(trace)) == ({USUAL}, TOKENS, [])


def test_attention_between_channels_gives_no_wrong_names():
    def channels(x):
        y = nn.Linear(4, 4)(x).mT
        return attend(y, y, y).mT

    assert traced(channels, torch.randn(4, 4, 4))[""].axes == (None, None, "feature")


def test_a_view_in_place_of_the_transpose_of_the_keys():
    def faulty(x):
        y = nn.Linear(8, 8)(x).view(2, -1, 2, 4).transpose(1, 2).contiguous()
        keys = y.view(2, 2, 4, -1)
        return (y @ keys).softmax(-1) @ y

    for length in (2, 3, 8):
        assert [step.name for step in scrambled(traced(faulty, torch.randn(2, length, 8)))] == [":keys"]


def test_unknown_stays_unknown():
    assert tracer.trace(nn.Linear(4, 4), torch.ones(4, 4, 4))[""].axes == (None, None, "feature")
    x, y = torch.ones(4, 4, 4), torch.ones(4, 4, 4)
    assert traced(torch.bmm, x, y)[""].axes == (None, None, None)
    assert traced(lambda x, y: (x @ y.T).softmax(-1), x[0], y[0])[""].axes == (None, None)
    assert traced(lambda x: torch.rot90(x), x, axes={"x": TOKENS})[""].axes == (None, None, None)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (lambda x, q: x @ x, TOKENS),
        (lambda x, q: q @ q, ("batch", "head", "query", "head_dim")),
        (lambda x, q: q @ q[..., :2].mT, ("batch", "head", "query", "head_dim")),
        (lambda x, q: (q @ q.mT).masked_fill(torch.ones(5, 5, dtype=torch.bool), 0), USUAL),
        (lambda x, q: x + TABLE, TOKENS),
    ],
)
def test_the_operands_of_a_failing_line_have_names(line, expected):
    def failing(ids):
        x = nn.Embedding(9, 8)(ids)
        return line(x, nn.Linear(8, 8)(x).view(2, 3, 2, 4).transpose(1, 2))

    with pytest.raises(RuntimeError) as raised:
        tracer.trace(failing, torch.ones(2, 3).long())
    axes = raised.value.trace.failure.step.args[0].axes
    assert axes in (expected, tuple(name.replace("query", "position") for name in expected))


def test_names_need_no_values_and_reach_gradients():
    layer = nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0)
    with tracer.record(layer, values="summary") as trace:
        layer(torch.randn(4, 4, 8)).sum().backward()
    assert trace[""].axes == ("position", "batch", "feature")
    assert trace["self_attn:attn_output"].axes == ("batch", "head", "query", "head_dim")
    assert trace["norm1:weight.grad"].axes == ("feature",)


def test_a_slice_of_a_folded_axis_does_not_unfold_into_its_names():
    trace = traced(lambda x: x.flatten()[:4].view(2, 2), torch.ones(2, 4), axes={"x": ("batch", "head")})
    assert (trace[":flatten"].axes, trace[""].axes) == (("batch*head",), (None, None))


def test_given_names_come_first():
    given_axes = {"x": ("batch", "head", "query", "key")}
    trace = traced(lambda x: x.softmax(-1)[:, :, 1:].flatten(0, 1), torch.ones(4, 4, 4, 4), axes=given_axes)
    assert trace[""].axes == ("batch*head", "query", "key")
    trace = traced(lambda x: x.view(2, 3, 4), torch.ones(6, 4), axes={"x": ("batch*head", None)})
    assert trace[""].axes == ("batch", "head", None)
    trace = traced(lambda x: x.view(2, 3, 2, 2).transpose(1, 2), torch.ones(2, 3, 4), axes={"x": TOKENS})
    assert trace[""].axes == ("batch", "head", "position", "head_dim")


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"x": ("batch",)}, r"axes.x: 1 names? for a tensor of shape \(2, 3\). Give 2"),
        ({"X": ("batch", None)}, "axes.X: the model was given no tensor under this name. Did you mean 'x'"),
        ({"x": ("batch", "postion")}, "there is no axis name 'postion'. Did you mean 'position'"),
        ({"x": ("batch", "batch")}, "'batch' names two axes"),
    ],
)
def test_wrong_given_names_are_refused(axes, message):
    with pytest.raises(tracer.BadInput, match=message):
        len(traced(lambda x: x.relu(), torch.ones(2, 3), axes=axes))


def test_odd_tensors_and_damaged_arguments_never_raise():
    def odd(x):
        empty = x[:0].reshape(0, 4, 3)
        return attend(empty, empty, empty), x.sum().view(1, 1).squeeze(), x[True], F.linear(x[:, :0], x[:0, :0])

    assert traced(odd, torch.ones(3, 4))["[1]"].axes == ()
    rng = np.random.default_rng(0)
    trace = built_in(2, 3, 2)
    steps = [step for step in trace.steps if step.role == "op"]
    for _ in range(150):
        step, other = rng.choice(steps, 2)
        before = step.op, step.args, step.kwargs
        step.op, step.args = (
            (other.op, step.args) if rng.random() < 0.5 else (step.op, (*step.args[:1], *other.args[1:]))
        )
        name_axes(trace.contents, {})
        find_attention(trace)
        assert all(len(each.axes) == len(each.shape) for each in trace.nodes)
        step.op, step.args, step.kwargs = before


@st.composite
def moves(draw):
    """A function that takes a tensor of any shape through one movement or reduction."""
    kind, a, b = draw(st.integers(0, 13)), draw(st.integers(0, 11)), draw(st.integers(0, 11))

    def move(x):
        i, j = a % x.dim(), b % x.dim()
        divisors = [d for d in range(1, x.numel() + 1) if x.numel() % d == 0]
        return [
            lambda: x.transpose(i, j),
            lambda: x.movedim(i, j),
            lambda: x.flatten(min(i, j), max(i, j)),
            lambda: x.reshape(x.flatten(min(i, j), max(i, j)).shape),
            lambda: x.reshape(divisors[a % len(divisors)], -1),
            lambda: x.reshape(*x.shape[:i], math.gcd(x.shape[i], 2), -1, *x.shape[i + 1 :]),
            lambda: x.reshape(*x.shape[:i], 1, *x.shape[i:]),
            lambda: x.unsqueeze(i).select(j, 0),
            lambda: x.narrow(i, x.shape[i] // 2, 1 + (x.shape[i] - 1) // 2),
            lambda: x.flip(i),
            lambda: torch.cat([x, x.flip(i)], i),
            lambda: torch.stack([x, x], i),
            lambda: x.repeat_interleave(2, i),
            lambda: x.amin(i, keepdim=True),
        ][kind]()

    return move


@given(st.tuples(*[st.sampled_from([1, 2, 3, 4, 4])] * 3), st.lists(moves(), min_size=1, max_size=6))
def test_a_named_axis_counts_what_its_name_says(shape, chain):
    """Each cell holds its own first coordinates, and torch moves it. Along `batch` only the first may change."""
    order = ("batch", "head", "position")
    places = np.indices(shape)

    def run(x):
        for move in chain:
            x = move(x)
        return x

    trace = traced(run, torch.tensor(100 * places[0] + 10 * places[1] + places[2]), axes={"x": order})
    for step in trace.steps:
        digits = dict(zip(order, (step.value // 100, step.value // 10 % 10, step.value % 10), strict=True))
        for axis, name in enumerate(step.axes):
            changing = {word for word, digit in digits.items() if np.diff(digit, axis=axis).any()}
            assert name is None or changing <= set(name.split("*")), step
        if step.op in ("transpose", "movedim", "flip", "narrow"):  # these lose no name
            assert set(step.axes) >= set(step.sources[0].axes) - {None}, step
    assert trace[":x"].axes == order


@pytest.mark.parametrize("shape", [(4, 4, 4), (2, 4, 2), (2, 3, 5)])
def test_names_follow_their_cells(shape):
    """Folding, unfolding and reducing lose no name either."""

    def run(x):
        x = torch.cat([x, x.flip(2)], 2).transpose(0, 2)[1:].movedim(1, 0).flatten(0, 1)
        return x, x.view(shape[1], -1, shape[0]).amin(1)

    trace = traced(run, torch.ones(shape), axes={"x": ("batch", "head", "position")})
    assert (trace["[0]"].axes, trace["[1]"].axes) == (("head*position", "batch"), ("head", "batch"))


@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("name", "head", "kinds"),
    [
        ("google-t5/t5-small", "AutoModelForSeq2SeqLM", "s" * 6 + "sc" * 6),
        ("distilbert/distilgpt2", "AutoModelForCausalLM", "s" * 6),
        ("distilbert/distilbert-base-uncased", "AutoModelForMaskedLM", "s" * 6),
    ],
)
def test_pretrained_models(name, head, kinds):
    transformers = pytest.importorskip("transformers")
    model = getattr(transformers, head).from_pretrained(name).eval()
    tokens = torch.randint(5, 900, (4, 4))
    inputs = {"input_ids": tokens, "attention_mask": torch.ones(4, 4).tril(1).long()}
    inputs |= {"decoder_input_ids": tokens} if "t5" in name else {}
    for kernel in ("eager", "sdpa"):
        for module in model.modules():
            if isinstance(module, transformers.PreTrainedModel):
                module.set_attn_implementation(kernel)
        with torch.no_grad():
            trace = tracer.trace(model, **inputs)
        assert any(ops.kind(step) == "attention" for step in trace.steps) == (kernel == "sdpa")
        assert "".join("sc"[attention.cross] for attention in find_attention(trace)) == kinds
        assert weights(trace) == {USUAL}
        assert trace[":input_ids"].axes == trace[":attention_mask"].axes == ("batch", "position")
        assert trace["[logits]"].axes == ("batch", "position", "vocab")
        assert not scrambled(trace)
