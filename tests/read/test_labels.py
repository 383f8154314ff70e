import pytest
import torch
from replay import traced
from zoo.catalogue import STYLES, ids

import tracer
from tracer.models import Transformer
from tracer.read.attention import find_attention
from tracer.read.axes.naming import name_axes
from tracer.read.tokens import tokens_along

SOURCE, TARGET = [list("abc"), list("de")], [list("uvw"), list("xyz")]
ALL = slice(None)


def recorded(model, *args, **labels):
    with tracer.record(model, labels=labels) as trace:
        model(*args)
    return trace


@pytest.mark.parametrize("folded", [False, True])
def test_rows_and_columns_of_cross_attention(folded, tmp_path):
    model = STYLES["book"].build(layers=1) if folded else Transformer(23, 8, 4, 8, 1)
    recorded(model, ids(2, 3), ids(2, 3), torch.tensor([3, 2]), src=SOURCE, tgt=TARGET).save(tmp_path / "t.trace")
    trace = tracer.load(tmp_path / "t.trace")
    found = find_attention(trace)[-1]
    second = (5, ALL, ALL) if folded else (1, 1, ALL, ALL)
    assert tokens_along(trace, found.weights, found.query_axis, second) == list("xyz")
    assert tokens_along(trace, found.weights, found.key_axis, second) == ["d", "e", ""]
    assert tokens_along(trace, found.weights, found.key_axis, (0, ALL, ALL)) == list("abc")
    assert tokens_along(trace, found.weights, found.key_axis, (ALL, ALL, ALL)) is None
    assert tokens_along(trace, found.weights, 0, second) is None
    assert tokens_along(trace, trace[""], 1, (0, ALL, ALL)) == list("uvw")


def test_a_square_sequence_first_input():
    rows = [list("ab"), list("cd")]
    trace = recorded(STYLES["einsum"].build(layers=1), ids(2, 2), torch.tensor([2, 2]), tokens=rows)
    assert tokens_along(trace, trace[""], 0, (ALL, 1, ALL)) == list("cd")


def test_tokens_of_one_input_never_reach_another():
    trace = recorded(STYLES["nano"].build(layers=1), ids(2, 3), idx=TARGET)
    assert any(trace["wte"].labels) and not any(trace["wpe"].labels)
    trace = recorded(STYLES["annotated"].build(layers=1), ids(2, 3), ids(2, 3), torch.ones(2, 3), src=SOURCE)
    assert any(trace[":src"].labels) and not any(trace[""].labels)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x[:, 1:], "yz"),
        (lambda x: x.flip(1), "zyx"),
        (lambda x: torch.cat([x[:, 2:], x], 1), "zxyz"),
        (lambda x: x.roll(1, 1), None),
        (lambda x: x[:, [2, 0, 1]], None),
        (lambda x: x.flip(0), None),
        (lambda x: x[torch.tensor([1, 0])], None),
        (lambda x: x.sort(1).values, None),
    ],
)
def test_tokens_follow_slices_and_joins_or_are_dropped(function, expected):
    trace = traced(function, ids(2, 3), labels={"x": TARGET})
    assert tokens_along(trace, trace[":x"], 1, (1, ALL)) == list("xyz")
    assert tokens_along(trace, trace[""], 1, (1, ALL)) == (expected and list(expected))


@pytest.mark.parametrize("quirks", ["none", "d2l"])
def test_a_cache_carries_the_earlier_tokens(quirks):
    model = Transformer(23, 8, 2, 8, 2, quirks=quirks).eval()
    labels = {"X": [list("ab")], "X#2": [["u"]], "X#3": [["v"]], "X#4": [["w"]]}
    with tracer.record(model, labels=labels) as trace:
        state, token = model.decoder.init_state(model.encoder(ids(1, 2))), ids(1, 1)
        for _ in range(3):
            token = model.decoder(token, state)[:, -1].argmax(-1, keepdim=True)
    known = dict(trace.labels)
    name_axes(trace.contents, {})
    assert trace.labels == known
    own, cross = (found.weights for found in find_attention(trace)[-2:])
    assert [tokens_along(trace, own, axis) for axis in (2, 3)] == [["w"], list("uvw")]
    assert [tokens_along(trace, cross, axis) for axis in (2, 3)] == [["w"], list("ab")]


@pytest.mark.parametrize(
    ("labels", "message"), [({"y": TARGET}, "labels.y: the model was given no"), ({"x": [["a"]] * 5}, "do not fit")]
)
def test_labels_that_fit_nothing_are_refused(labels, message):
    with pytest.raises(tracer.BadInput, match=message):
        len(traced(lambda x: x.relu(), torch.ones(2, 3), labels=labels))
