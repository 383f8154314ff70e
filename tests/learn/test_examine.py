"""Right solutions pass whatever their style, and each mistake is named at its line."""

import pytest
import torch
from coursework import STYLES, examine_here, hand_in

from tracer.learn import worker
from tracer.learn.course import COURSE
from tracer.learn.process import check_all

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor")


def result_for(folder, number, style, *edits):
    return examine_here(COURSE[number - 1], hand_in(folder, style, *edits)[number])


@pytest.mark.parametrize("number", range(1, 8))
@pytest.mark.parametrize("style", STYLES)
def test_a_right_solution_passes(tmp_path, style, number):
    result = result_for(tmp_path, number, style)
    assert result.status == "passed", result


SCALE = "scores / math.sqrt(queries.size(-1))"
FILL = "scores.masked_fill(mask == 0, -1e9)"
SOFTMAX = "torch.softmax(scores, dim=-1)"
SPLIT = "x.view(x.size(0), -1, self.h, self.d_k).transpose(1, 2)"
LAST = "return self.norm2(Y + self.drop(self.ff(Y)))"
RENORMALISED = "w = scores.softmax(-1) * mask; return w / w.sum(-1, keepdim=True) @ values"


@pytest.mark.parametrize(
    ("number", "old", "new"),
    [
        (1, FILL, "scores - 1e4 * (~mask).float()"),
        (1, f"scores = {FILL}", RENORMALISED),
        (1, SOFTMAX, "scores.exp() / scores.exp().sum(-1, keepdim=True)"),
        (1, "import math", "import math, torch; torch.set_default_dtype(torch.float64); torch.set_grad_enabled(False)"),
        (
            2,
            "self, queries, keys, values, mask=None):\n        v",
            "self, values, keys, queries, mask=None):\n        v",
        ),
        (2, "self.out(merged)", "sum(context[:, i] @ w.T for i, w in enumerate(self.out.weight.split(self.d_k, 1)))"),
        (2, "nn.Linear(num_hiddens, num_hiddens)", "nn.LazyLinear(num_hiddens)"),
        (2, SPLIT, "x.view(x.size(0), -1, self.d_k, self.h).permute(0, 3, 1, 2)"),
        (3, "hidden = torch.relu", "print(self.fc1(X).shape)\n        hidden = torch.relu"),
        (
            3,
            "hidden = self.drop(hidden)",
            "hidden = hidden.clone(); torch.dropout_(hidden, self.drop.p, self.training)",
        ),
        (3, "hidden = self.drop(hidden)", "hidden = hidden.clone(); self.drop.inplace = True; self.drop(hidden)"),
        (3, "return self.fc2(hidden)", "return torch.stack([self.fc2(row) for row in hidden.unbind(1)], 1)"),
        (5, "self.norm1 = nn.LayerNorm(num_hiddens)", "self.norm1 = nn.LayerNorm(num_hiddens, bias=False)"),
    ],
)
def test_another_way_to_the_same_result_passes(tmp_path, number, old, new):
    result = result_for(tmp_path, number, "plain", (old, new))
    assert result.status == "passed", result


# style, step, the right code, the wrong code, the result's code or title, and a part of the line that it blames
MISTAKES = [
    ("plain", 1, SCALE, "scores", "scale", "matmul(queries"),
    ("plain", 1, SCALE, "scores / queries.size(-1)", "scale", "scores /"),
    ("plain", 1, SCALE, "scores / math.sqrt(values.size(-1))", "scale", "scores /"),
    ("plain", 1, SCALE, "scores / math.sqrt(8)", "scale", "scores /"),
    ("plain", 1, "dim=-1", "dim=-2", "softmax-axis", "softmax"),
    ("plain", 1, "dim=-1", "dim=1", "softmax-axis", "softmax"),
    ("plain", 1, "mask == 0", "mask", "mask-inverted", "masked_fill"),
    ("plain", 1, "-1e9", "1e-9", "mask-ineffective", "masked_fill"),
    ("plain", 1, FILL, "scores * mask", "mask-ineffective", "* mask"),
    ("plain", 1, f"scores = {FILL}", FILL, "mask-ineffective", "masked_fill"),
    ("plain", 1, "mask == 0", "mask[:, :, -1:] == 0", "Another mask", "masked_fill"),
    (
        "plain",
        1,
        "keys.transpose(-2, -1)",
        "keys.reshape(*keys.shape[:2], keys.size(3), -1)",
        "heads-scrambled",
        "reshape",
    ),
    ("plain", 1, "matmul(weights, values)", "matmul(weights, values).squeeze()", "wrong shape", "squeeze"),
    ("plain", 1, "matmul(weights, values)", "matmul(weights.detach(), values)", "no-gradient", "detach"),
    ("plain", 1, "torch.matmul(weights, values)", "weights", "wrong shape", "softmax"),
    ("plain", 1, SOFTMAX, "scores.sigmoid()", "softmax is missing", ""),
    ("plain", 2, SPLIT, "x.view(x.size(0), self.h, -1, self.d_k)", "heads-scrambled", "x.view"),
    ("plain", 2, "context.transpose(1, 2).contiguous()", "context", "heads-scrambled", "merged ="),
    ("plain", 2, "self.attend(q, k, v, mask)", "self.attend(q, k, v)", "padding-leak", "self.attend"),
    ("plain", 2, "self.wv(values)", "self.wv(keys)", "wrong tensor", "self.wv(keys)"),
    ("plain", 2, "self.wk(keys)", "self.wq(keys)", "weights", "self.wq("),
    ("plain", 2, "self.out(merged)", "merged", "weights", "self.out ="),
    ("plain", 2, "self.out(merged)", "self.out(merged) + queries", "too many", "+ queries"),
    ("plain", 2, "self.out(merged)", "nn.Linear(*[merged.size(2)] * 2)(merged)", "no-gradient", "nn.Linear"),
    (
        "plain",
        2,
        "num_heads, num_hiddens // num_heads",
        "num_hiddens // num_heads, num_heads",
        "number of heads",
        "x.view",
    ),
    ("plain", 3, "torch.relu(self.fc1(X))", "self.fc1(X)", "no-activation", "fc2"),
    ("plain", 3, "torch.relu", "nn.functional.gelu", "activation", "gelu"),
    ("plain", 3, "self.fc2(hidden)", "self.fc2(hidden).relu()", "too many", "relu"),
    ("plain", 3, "hidden = self.drop(hidden)", "self.drop(hidden)", "thrown away", "self.drop(hidden)"),
    ("plain", 3, "hidden = self.drop(hidden)", "pass", "dropout", "relu"),
    ("plain", 3, "self.drop(hidden)", "nn.functional.dropout(hidden, self.drop.p)", "dropout", "functional.dropout"),
    ("plain", 3, "nn.Dropout(dropout)", "nn.Dropout(0.1)", "dropout", "self.drop(hidden)"),
    (
        "plain",
        3,
        "super().__init__()\n        self.fc2",
        "super().__init__(); ffn_num_hiddens = 4 * num_hiddens; self.fc2",
        "weights",
        "fc1",
    ),
    ("plain", 4, "10000.0", "1000.0", "position", "self.pe"),
    ("plain", 4, "torch.arange(max_len)", "torch.arange(1, max_len + 1)", "position", "self.pe"),
    ("plain", 4, "self.pe[:, : X.size(1)]", "self.pe[0, : X.size(0), None]", "position", "self.pe"),
    ("plain", 4, "X = X + self.pe", "X + self.pe", "position", "X + self.pe"),
    ("plain", 4, "X = X + self.pe", "X = X * X.size(2) ** 0.5 + self.pe", "scale", "** 0.5"),
    (
        "plain",
        4,
        'self.register_buffer("pe", pe.unsqueeze(0))',
        "self.pe = nn.Parameter(pe[None])",
        "position",
        "self.pe",
    ),
    ("plain", 4, "return self.drop(X)", "self.drop(X); return X", "thrown away", "self.drop(X)"),
    (
        "plain",
        4,
        "X = X + self.pe[:, : X.size(1)]",
        "Y = X + self.pe[:, : X.size(1)]; return X",
        "position",
        "Y = X",
    ),
    ("plain", 4, "return self.drop(X)", "return X", "dropout", "self.pe"),
    ("plain", 5, "X + self.drop(attended)", "self.drop(attended)", "residual", "norm1"),
    ("plain", 5, "self.norm2(Y +", "self.norm2(X +", "residual", "norm2"),
    ("plain", 5, "self.norm2(Y", "self.norm1(Y", "weights", "self.ff(Y)"),
    ("plain", 5, LAST, LAST.replace("return", "Z =") + "; return Y", "weights", "self.norm2 ="),
    ("plain", 5, "X + self.drop(attended)", "X + (self.drop(attended), attended)[1]", "thrown away", "self.drop(att"),
    ("plain", 5, LAST, "return Y + self.drop(self.ff(Y))", "norm", "self.ff(Y)"),
    ("plain", 5, "norm1 = nn.LayerNorm(num_hiddens", "norm1 = nn.LayerNorm(num_hiddens, 1e-2", "norm", "norm1"),
    ("plain", 5, "X + self.drop(attended)", "self.drop(X + attended)", "dropout", "self.attn"),
    ("plain", 5, "self.attn(X, X, X, mask)", "self.attn(X, X, X)", "padding-leak", "self.attn"),
    (
        "plain",
        5,
        "Y = self.norm1(X + self.drop(attended))",
        "Y = X + self.norm1(self.drop(attended))",
        "residual",
        "norm1",
    ),
    ("plain", 6, "X, X, X, causal", "X, X, X", "future-leak", "self.own"),
    ("plain", 6, "X, X, X, causal", "X, X, X, causal if self.training else None", "future-leak", "self.own"),
    ("plain", 6, "X, X, X, causal", "X, X, X, None if self.training else causal", "future-leak", "self.own"),
    ("plain", 6, "torch.tril", "torch.triu", "mask-inverted", "self.own"),
    ("plain", 6, "memory, memory, memory_mask)", "memory, memory)", "padding-leak", "self.cross"),
    ("plain", 6, "self.cross(Y,", "self.cross(X,", "wrong tensor", "self.cross"),
    ("plain", 6, "self.cross(Y,", "self.own(Y,", "weights", "self.own(Y"),
    ("plain", 7, "x = layer(x, mask)", "layer(x, mask)", "weights", "self.encoder"),
    ("plain", 7, "math.sqrt(num_hiddens)", "1", "scale", "_table("),
    ("plain", 7, "self.head(y)", "self.head(y).softmax(-1)", "too many", "softmax"),
    ("plain", 7, "y = self.positions(", "y = (", "position", "tgt_table"),
    ("plain", 7, "layer(y, x, mask)", "layer(y, x)", "padding-leak", "layer(y, x)"),
    ("plain", 7, "< valid_lens", "<= valid_lens", "padding-leak", "layer(x"),
    (
        "plain",
        7,
        "[EncoderLayer(*sizes) for _ in range(num_layers)]",
        "[EncoderLayer(*sizes)] * num_layers",
        "weights",
        "layer(x",
    ),
    ("plain", 7, "self.encoders = nn.ModuleList", "self.encoders = ", "no-gradient", "self.encoders"),
    (
        "plain",
        7,
        "ffn_num_hiddens, dropout)\n        self.head",
        "ffn_num_hiddens)\n        self.head",
        "dropout",
        "layer(x",
    ),
    ("library", 1, "attn_mask=m", "attn_mask=m, scale=1", "scale", "scaled_dot"),
    ("library", 2, "~mask.expand", "mask.expand", "mask-inverted", "self.inner"),
    ("library", 5, "ff, p, batch_first=True", "ff, p", "batch-leak", "self.layer"),
    ("library", 5, "ff, p, batch_first=True", "ff, p, batch_first=True, norm_first=True", "norm", "self.layer"),
    (
        "library",
        7,
        "batch_first=True), num_layers)",
        "batch_first=True), num_layers, nn.LayerNorm(num_hiddens))",
        "norm",
        "",
    ),
    ("bare", 1, "powers.sum(2", "powers.sum(3", "softmax-axis", "powers"),
    ("bare", 3, " / (1 - module.p)", "", "dropout", "rand_like"),
    ("bare", 3, " if module.training else x", "", "dropout", "rand_like"),
    ("bare", 5, "centred.pow(2).mean(-1, keepdim=True)", "z.var(-1, keepdim=True)", "norm", "z.var"),
    ("bare", 5, "z.mean(-1,", "z.mean(1,", "norm", "z.mean"),
    ("bare", 6, "at[:, None] >= at", "at[:, None] > at", "non-finite", "mask"),
    ("loops", 2, "k.shape[2]", "k.shape[1]", "scale", "np.sqrt"),
    (
        "loops",
        2,
        "[Head(num_hiddens, num_hiddens // num_heads) for _ in range(num_heads)]",
        "[Head(num_hiddens, num_hiddens // num_heads)] * num_heads",
        "weights",
        "",
    ),
    ("loops", 6, "k=1", "k=2", "future-leak", ""),
]


@pytest.mark.parametrize(("style", "number", "old", "new", "name", "line"), MISTAKES)
def test_a_mistake_is_named_at_its_line(tmp_path, style, number, old, new, name, line):
    result = result_for(tmp_path, number, style, (old, new))
    assert result.status == "wrong", result
    assert name == result.finding.code or name in result.finding.title(), result
    assert line in (result.finding.source.text if result.finding.source else ""), result
    found = result.finding
    assert all(words(lang) for words in (found.title, found.evidence, found.hint) for lang in ("en", "zh"))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("torch.arange(max_len)", "torch.arange(1, max_len + 1)", "count from 1"),
        ("-math.log(10000.0)", "-2 * math.log(10000.0)", "exponent"),
        ("pe.unsqueeze(0)", "torch.cat([pe[:, 0::2], pe[:, 1::2]], 1)[None]", "all the sines first"),
        ("pe.unsqueeze(0)", "pe.view(max_len, -1, 2).flip(2).view(1, max_len, -1)", "changed places"),
    ],
)
def test_a_wrong_position_table_is_described(tmp_path, old, new, words):
    assert words in result_for(tmp_path, 4, "plain", (old, new)).finding.evidence()


def test_a_mask_that_is_kept_for_the_next_call_does_not_pass(tmp_path):
    kept = "self.mask = mask = getattr(self, 'mask', None) if mask is None else mask\n        if mask is not None"
    assert result_for(tmp_path, 1, "plain", ("if mask is not None", kept)).status in ("wrong", "error")


def test_a_fault_in_an_earlier_file_is_blamed_there(tmp_path):
    assert result_for(tmp_path, 6, "plain", ("dim=-1", "dim=-2")).place == "step1_attention.py:13"


def test_what_cannot_be_matched_is_not_called_wrong(tmp_path):
    by_broadcasting = "(queries[:, :, :, None] * keys[:, :, None]).sum(-1)"
    result = result_for(tmp_path, 5, "plain", ("torch.matmul(queries, keys.transpose(-2, -1))", by_broadcasting))
    assert result.status in ("passed", "unchecked")


CLASS = "class PositionWiseFFN(nn.Module):"
RESULT = "return self.fc2(hidden)"


@pytest.mark.parametrize(
    ("old", "new", "status", "title"),
    [
        (RESULT, "raise NotImplementedError", "unfinished", "Not written yet"),
        (RESULT, "pass", "unfinished", "returns nothing"),
        (RESULT, "return hidden.tolist()", "wrong", "not a tensor"),
        (RESULT, "return (", "error", "Syntax error"),
        (RESULT, "return fc3(hidden)", "error", "NameError"),
        (RESULT, "raise SystemExit", "error", "ends the program"),
        (RESULT, "raise KeyboardInterrupt", "error", "KeyboardInterrupt"),
        (RESULT, "return self(X)", "error", "RecursionError"),
        (RESULT, "out = self.fc2(hidden); hidden *= 2; return out", "error", "in-place"),
        (CLASS, "class FFN(nn.Module):", "error", "another name"),
        (CLASS, "class PositionWiseFFN:", "error", "Not a torch module"),
        (CLASS, f"import step1_attention_\n{CLASS}", "error", "ModuleNotFoundError"),
        ("def forward(self, X):\n        hidden", "def foward(self, X):\n        hidden", "unfinished", "method"),
        ("def forward(self, X):\n        hidden", "def forward(X):\n        hidden", "error", "parameters"),
        ("super().__init__()\n        self.fc2", "self.fc2", "error", "not set up"),
    ],
)
def test_code_that_does_not_run_gets_a_plain_message(tmp_path, old, new, status, title):
    result = result_for(tmp_path, 3, "plain", (old, new))
    assert result.status == status and title in result.finding.title(), result


@pytest.mark.parametrize(("encoding", "status"), [("utf-8-sig", "passed"), ("gbk", "error"), ("utf-16", "error")])
def test_files_as_editors_save_them(tmp_path, encoding, status):
    path = hand_in(tmp_path / "张 三")[1]
    path.write_text(f'"""注意力"""\n{path.read_text()}', encoding=encoding, newline="\r\n")
    result = examine_here(COURSE[0], path)
    assert result.status == status and (status == "passed" or "UTF-8" in result.finding.title()), result


@pytest.mark.parametrize(
    "code",
    [
        "from tracer.models import PositionalEncoding",
        "class PositionalEncoding(models.PositionalEncoding): pass",
        "from tracer.learn.reference import PositionalEncoding",
        "ours = models.PositionalEncoding(24)\n"
        "class PositionalEncoding(nn.Module):\n"
        "    def __init__(self, *sizes): super().__init__()\n"
        "    def forward(self, X): return ours(X)",
        "class PositionalEncoding(nn.Module):\n"
        "    def __init__(self, d, p, n):\n"
        "        super().__init__()\n"
        "        self.P, self.drop = models.PositionalEncoding(d).P, nn.Dropout(p)\n"
        "    def forward(self, X): return self.drop(X + self.P[: X.size(1)])",
    ],
)
def test_our_own_model_is_no_solution(tmp_path, code):
    (path := tmp_path / "mine.py").write_text(f"from torch import nn\nfrom tracer import models\n{code}\n")
    assert dict(check_all({COURSE[3]: path}, 30))[COURSE[3]].finding.title() == "This is our model, not yours"


def test_watching_a_check_holds_none_of_torchs_frames():
    class Probe(torch.nn.Module):
        def forward(self):
            return [frame.f_code.co_filename for frame in worker._running()]

    files = Probe()()
    assert __file__ in files and torch.nn.modules.module.__file__ not in files
