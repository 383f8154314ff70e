"""The tree, the grids and the parameter table."""

import shlex

import pytest
import torch
from page.subjects import lesson
from rich.cells import cell_len
from torch import nn

import tracer
from tracer.models import MultiHeadAttention, Transformer
from tracer.views.output import to_string, wrap
from tracer.views.table import table


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    torch.manual_seed(0)
    model = Transformer(20, 8, 2, 16, 2).eval()
    labels = {"src": [["我", "爱", "猫"], ["[red]", "\x1b[2J", "<pad>"]]}
    with tracer.record(model, labels=labels) as trace, torch.no_grad():
        model(torch.tensor([[1, 2, 3], [4, 5, 0]]), torch.tensor([[1, 2], [3, 4]]), torch.tensor([3, 2]))
    trace.save(path := tmp_path_factory.mktemp("table") / "whole.trace")
    return path


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_the_first_lesson(cli, lang, snapshot):
    assert cli("run", "ffn", "--lang", lang).out == snapshot


def test_a_wide_terminal_has_a_line_for_each_tensor(snapshot):
    trace = tracer.trace(nn.Sequential(nn.Linear(2, 3), nn.ReLU(inplace=True)), torch.ones(4, 2))
    assert to_string(table(trace), 120) == snapshot


@pytest.mark.parametrize("lang", ["en", "zh"])
@pytest.mark.parametrize("flags", [[], ["--depth", "9"], ["--only", "*:weights"], ["--only", "encoder", "--values"]])
def test_everything_fits_80_columns_without_colour(cli, whole, lang, flags):
    out = cli("show", whole, "--lang", lang, *flags).out
    assert max(map(cell_len, out.splitlines())) <= 80
    assert "\x1b" not in out


def test_the_overview_is_short_and_its_hints_work(cli, whole):
    out = cli("show", whole).out
    hints = [shlex.split(line[line.index("--") :]) for line in out.splitlines() if "  --" in line]
    assert len(out.splitlines()) < 70
    assert len(hints) == 3
    for flags in hints:
        deeper = cli("show", whole, *flags)
        assert deeper.code == 0
        assert deeper.out != out


def test_attention_is_a_heat_map_with_tokens(cli, whole, snapshot):
    out = cli("show", whole, "--only", "encoder.blks.block0.attention.attention:weights").out
    assert [line.rstrip() for line in out.splitlines() if ".py:" not in line] == snapshot


def test_a_grid_shows_the_chosen_numbers(cli, whole):
    out = cli("show", whole, "--only", "decoder.dense", "--slice", "batch=1,vocab=17:").out
    expected = tracer.load(whole)["decoder.dense"].value[1, :, 17:]
    rows = [line.split() for line in out.splitlines()]
    assert ["17", "18", "19"] in rows
    assert all([str(position), *(f"{value:.4f}" for value in row)] in rows for position, row in enumerate(expected))


@pytest.mark.parametrize("shape", [(), (1,), (0, 2), (40,), (1, 1, 1), (30, 2), (2, 2, 2, 2, 2)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.bool, torch.int64, torch.complex64])
def test_any_tensor_has_a_grid(cli, shape, dtype):
    tracer.trace(nn.Identity(), (torch.rand(shape) * 3).to(dtype)).save("a.trace")
    for view in ("table", "csv", "json"):
        result = cli("show", "a.trace", "--only", ":input", "--values", "--format", view)
        assert (result.code, result.err) == (0, "")


def test_values_that_were_left_out_are_declared_in_every_view(cli):
    model = MultiHeadAttention(4, 2)
    with tracer.record(model, keep="W_q") as trace:
        model(*torch.ones(3, 1, 2, 4))
    trace.save("a.trace")
    for view, words in {
        "table": "not recorded",
        "log": "not recorded",
        "csv": "not recorded",
        "json": "filtered",
    }.items():
        result = cli("show", "a.trace", "--format", view)
        assert words in result.out
        assert "were left out" in result.err


def test_chinese_wraps_without_stranding_punctuation():
    assert wrap("注意力 weights 的每一行，加起来是一。", 14) == ["注意力 weights", "的每一行，加起", "来是一。"]


def test_parameter_counts(cli, snapshot):
    assert cli("params", "encoder").out == snapshot
    assert "24×48 + 48 = 1,200" in cli("params", "encoder").out
    assert '"total": 33360' in cli("params", "encoder", "--format", "json").out
    assert '"total": 33552' in cli("params", "encoder", "--format", "json", "--set", "model.args.use_bias=true").out
    assert '"total": 85928' in cli("params", "transformer", "--format", "json").out


def test_shared_and_frozen_parameters_count_as_torch_counts_them(cli):
    layer = nn.Linear(3, 3)
    model = nn.Sequential(nn.Embedding(5, 3).requires_grad_(False), layer, layer, nn.Linear(3, 5))
    model[3].weight = model[0].weight
    tracer.trace(model, torch.tensor([1])).save("a.trace")
    out = cli("params", "a.trace").out
    assert f"Total: {sum(p.numel() for p in model.parameters())} parameters. 17 of them are trainable." in out
    assert "shares 0:weight" in out


def test_the_overview_of_a_generation_shows_its_first_and_last_token():
    out = to_string(table(lesson("translate")[0]))
    assert [line.split()[0] for line in out.splitlines() if "TransformerDecoder" in line] == ["decoder", "decoder#10"]
    assert "8 more calls" in out
