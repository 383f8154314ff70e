"""A solution that raises is told the reason, at the line that causes it."""

import pytest
from coursework import examine_here, hand_in

from tracer.learn.course import COURSE
from tracer.learn.view import result_view
from tracer.views.output import to_string

pytestmark = pytest.mark.filterwarnings("ignore:The use of `x.T`")

TURNED, ROOT = "keys.transpose(-2, -1)", "math.sqrt(queries.size(-1))"
ATTEND, RELU = "self.attend(q, k, v, mask)", "torch.relu(self.fc1(X))"


def result_for(folder, style, number, old, new):
    return examine_here(COURSE[number - 1], hand_in(folder, style, (old, new))[number])


# The style, the step, the right code, the wrong code (which the blamed line holds), and words of the help.
@pytest.mark.parametrize(
    ("style", "number", "old", "new", "words"),
    [
        ("plain", 1, TURNED, "keys.T", "from (2, 3, 7, 8) into (8, 7, 3, 2)"),
        ("plain", 1, TURNED, "keys.transpose(1, 2)", "would fit with (2, 3, 8, 7)"),
        ("plain", 1, f"queries, {TURNED}", "queries, keys", "last two axes of keys"),
        ("plain", 1, "matmul(weights, values)", "matmul(values, weights)", "other order"),
        ("plain", 1, "torch.matmul(queries", "torch.bmm(queries", "Use @"),
        ("plain", 1, "if mask is not None", "if mask", "this has 14 values"),
        ("plain", 1, ROOT, "torch.sqrt(queries.size(-1))", "use math.sqrt"),
        ("plain", 1, "mask == 0", "mask.unsqueeze(1) == 0", "(2, 1, 1, 1, 7), with 5 axes"),
        ("plain", 1, "mask == 0", "mask.squeeze(1) == 0", "The mask is (2, 1, 7)"),
        ("plain", 1, "mask == 0", "1 - mask", "~mask"),
        ("plain", 1, "torch.softmax(scores, dim=-1)", "nn.Softmax(scores)", "nn.Softmax(…) builds"),
        ("plain", 2, ATTEND, "self.attend(q, k, v, mask if mask is None else mask[:, None])", "with 5 axes"),
        ("plain", 2, ATTEND, "self.attend(q, k, v, mask.unsqueeze(1))", "mask is None"),
        ("plain", 2, ATTEND, "DotProductAttention(q, k, v, mask)", "builds a new layer"),
        ("plain", 2, ".contiguous().view", ".view", ".reshape"),
        ("plain", 3, RELU, "nn.ReLU(self.fc1(X))", "nn.ReLU(…) builds"),
        ("plain", 3, "self.drop(hidden)", "nn.Dropout(hidden)", "nn.Dropout(…) builds"),
        ("plain", 3, "self.fc2(hidden)", "nn.GELU(self.fc2(hidden))", "builds"),
        ("plain", 3, "return self.fc2(hidden)", "return fc2(hidden)", "Write self.fc2"),
        ("plain", 4, "math.log(10000.0)", "torch.log(10000.0)", "use math.log"),
        ("plain", 4, "sin(position * rate)", "sin(position[:, 0] * rate)", "is 60, but axis 0 of rate is 12"),
        ("library", 1, "attn_mask=m", "attn_mask=m if m is None else m[None]", "with 5 axes"),
        ("library", 2, "q.size(1), k.size(1)))", "q.size(1), k.size(1))).relu()", "unpack them"),
    ],
)
def test_the_reason_its_line_and_the_mend(tmp_path, style, number, old, new, words):
    result = result_for(tmp_path, style, number, old, new)
    found = result.finding
    assert result.status in ("error", "wrong") and new in found.source.text, result
    assert words in found.evidence() + found.hint()
    for lang in ("en", "zh"):
        shown = to_string(result_view(COURSE[number - 1], result, lang), 1000)
        assert all(part(lang) and part(lang) in shown for part in (found.title, found.evidence, found.hint))


def test_an_unknown_reason_gets_the_exception_and_no_guess(tmp_path):
    found = result_for(tmp_path, "plain", 3, RELU, "X[5]").finding
    assert found.title() == "Your code raises IndexError" and "X[5]" in found.source.text and not found.hint()
