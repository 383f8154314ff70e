import json
from pathlib import Path

import pytest

import tracer

SMALL = """
model:
  class: Transformer
  args: {vocab_size: 20, num_hiddens: 8, num_heads: 2, ffn_num_hiddens: 16, num_layers: 1, dropout: 0.5}
inputs:
  src: {ones: [2, 6], dtype: int64}
  tgt: {ones: [2, 6], dtype: int64}
  valid_lens: [3, 2]
"""


def findings(cli, *args):
    result = cli("check", *args, "--format", "json")
    rows = json.loads(result.out)["findings"]
    assert result.code == bool(rows)
    return [(row["code"], row["step"]) for row in rows]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("mode=train", []),
        ("dtype=float16", []),
        ("model.args.quirks=cache-inputs", []),
        ("model.args.quirks=eval-unmasked", [("future-leak", "decoder.blks.block0.attention1.attention:weights")]),
        ("model.args.quirks=position-zero", [("position", "decoder.pos_encoding:encoded")]),
        ("model.args.norm_shape=[6, 8]", [("norm", "encoder.blks.block0.addnorm1.ln:layer_norm")]),
    ],
)
def test_our_own_model_with_no_check_section(cli, change, expected):
    Path("small.yaml").write_text(SMALL)
    assert findings(cli, "small.yaml", "--set", change) == expected


@pytest.mark.parametrize(
    ("number", "code", "line"),
    [
        (1, "heads-scrambled", "context.reshape"),
        (2, "mask-ineffective", "attn_mask"),
        (3, "batch-leak", "self.layer("),
        (4, "non-finite", "masked_fill"),
    ],
)
def test_find_the_bug(cli, number, code, line):
    (row,) = json.loads(cli("check", f"find-the-bug-{number}", "--format", "json").out)["findings"]
    assert row["code"] == code
    assert line in Path(row["file"]).read_text().splitlines()[row["line"] - 1]


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_report(cli, lang, snapshot):
    result = cli("check", "find-the-bug-2", "--lang", lang)
    assert (result.code, result.out) == (1, snapshot)


def test_an_intended_code_is_a_remark_and_exits_0(cli):
    result = cli("check", "find-the-bug-1", "--set", "check.intended=[heads-scrambled]", "--format", "json")
    data = json.loads(result.out)
    assert (result.code, data["findings"], data["remarks"][0]["code"]) == (0, [], "heads-scrambled")
    assert "softmax-axis" in [row["code"] for row in data["passed"]]
    assert "future-leak" in [row["code"] for row in data["not_checked"]]


def test_each_run_is_checked_and_saved_with_its_findings(cli):
    rows = json.loads(cli("check", "position-quirk", "--format", "json", "-o", "a.trace").out)["findings"]
    assert [(row["run"], row["code"]) for row in rows] == [("quirk", "position")]
    trace = tracer.load("a.quirk.trace")
    (finding,) = trace.meta["findings"]
    assert (finding["level"], finding["step"] in trace, "位置" in finding["zh"]) == ("finding", True, True)
    assert tracer.load("a.correct.trace").meta["findings"] == []


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["a.trace"], "Give its scenario"),
        (["find-the-bug-1", "-o", "a.json"], "ends in .trace"),
        (["find-the-bug-2", "--set", "check.causal=idz"], "Did you mean 'ids'"),
        (["find-the-bug-2", "--set", "inputs.ids=[[99]]"], "outside the vocabulary"),
        (["find-the-bug-1", "--set", "model.args.heads=3"], "find_the_bug_1.py:18"),
    ],
)
def test_bad_input_exits_2(cli, args, words):
    result = cli("check", *args)
    assert (result.code, result.out) == (2, "")
    assert words in " ".join(result.err.split())


def test_a_model_that_returns_nothing_does_not_pass(cli):
    Path("m.py").write_text("import torch\nclass M(torch.nn.Module):\n    def forward(self, x):\n        x + 1\n")
    Path("m.yaml").write_text("model: {class: 'm.py:M'}\ninputs: {x: {randn: [2, 3, 4]}}\n")
    result = cli("check", "m.yaml")
    assert (result.code, result.out) == (2, "")
    assert "end with `return`?" in " ".join(result.err.split())
