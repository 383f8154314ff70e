"""CSV and JSON."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import tracer
from tracer.models import DotProductAttention


def rows(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


@pytest.fixture
def attention(cli):
    model, x = DotProductAttention(), torch.randn(1, 3, 4, requires_grad=True)
    with tracer.record(model, labels={"queries": [["=1+1", "猫", "@SUM(A1)"]]}) as trace:
        model(x, x, x, torch.tensor([2])).sum().backward()
    trace.save("a.trace")
    return trace


def test_a_row_for_each_step(cli, attention):
    out = cli("show", "a.trace", "--format", "csv").out
    assert out.startswith("name,")
    described = [(row["name"], tuple(json.loads(row["shape"])), row["dtype"]) for row in rows(out)]
    assert described == [(step.name, step.shape, step.dtype) for step in attention.steps]
    frame = attention.to_pandas().set_index("name")
    assert frame.loc[":scores", "mean"] == pytest.approx(attention[":scores"].value.mean(), abs=1e-6)
    assert frame.loc[":masked_scores", "neginf"] == 3


def test_a_row_for_each_element(cli, attention):
    cli("show", "a.trace", "--only", ":masked_scores", "--only", ":valid_lens", "--values", "-o", "a.csv")
    assert Path("a.csv").read_bytes().startswith(b"\xef\xbb\xbfname,")
    frame, scores = (
        pd.read_csv("a.csv", skipinitialspace=True).query("name == ':masked_scores'"),
        attention[":masked_scores"],
    )
    np.testing.assert_array_equal(frame["value"].astype("float32"), scores.value.ravel())
    np.testing.assert_array_equal(frame["grad"].astype("float32"), scores.grad.ravel())
    assert list(frame["key"]) == [0, 1, 2] * 3
    assert list(frame["query_token"][::3]) == ["'=1+1", "猫", "'@SUM(A1)"]


def test_nan_is_written_out_and_is_no_empty_cell(cli):
    tracer.trace(nn.Identity(), torch.tensor([float("nan"), 1])).save("b.trace")
    out = cli("show", "b.trace", "--format", "csv", "--only", ":input", "--values").out
    assert [row["value"] for row in rows(out)] == ["nan", "1.0"]


def test_no_cell_is_a_formula(cli, attention):
    model = nn.Sequential()
    model.add_module("=cmd|' /C calc'!A0", nn.Identity())
    tracer.trace(model, torch.tensor([-float("inf")])).save("b.trace")
    for flags in ([], ["--values"]):
        cells = [cell for row in rows(cli("show", "b.trace", "--format", "csv", *flags).out) for cell in row.values()]
        assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]


def test_chinese_on_standard_output_carries_excels_mark(cli):
    assert cli("run", "ffn", "--format", "csv", "--lang", "zh").out.startswith("\ufeffname,")


def test_json_is_strict(cli, attention):
    out = cli("show", "a.trace", "--format", "json", "--only", ":masked_scores", "--slice", "batch=0,query=1").out
    (step,) = json.loads(out, parse_constant=pytest.fail)["steps"]
    assert (step["op"], step["shape"], step["axes"]) == ("masked_fill", [1, 3, 3], ["batch", "query", "key"])
    assert step["value"] == [*attention[":scores"].value[0, 1, :2].tolist(), "-inf"]


def test_each_row_has_its_run(cli):
    in_csv = {row["run"] for row in rows(cli("run", "norms", "--format", "csv").out)}
    assert len(in_csv) == 2
    assert {step["run"] for step in json.loads(cli("run", "norms", "--format", "json").out)["steps"]} == in_csv


def test_too_many_elements_are_refused(cli):
    tracer.trace(nn.Identity(), torch.zeros(1).expand(2000, 1000)).save("a.trace")
    result = cli("show", "a.trace", "--format", "csv", "--values")
    assert (result.code, result.out) == (2, "")
    assert "--only or --slice" in result.err
