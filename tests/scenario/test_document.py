"""Scenario files as people save and type them."""

import io
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML
from scenario_files import SMALL, changed, in_empty_folder, load, refusal  # noqa: F401

from tracer import limits
from tracer.errors import BadInput
from tracer.scenario.document import parse


def meaning(text, **options):
    return load(text, **options)[0].model_dump()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SMALL,
        SMALL.replace("\n", "\r\n"),
        SMALL.replace("\n", "\r"),
        SMALL.replace("\n", "   \n\n"),
        f"---\n{SMALL}---\n",
        changed("eval", "Eval"),
        changed("int64", "torch.int64"),
        changed("int64", "long"),
        changed("int64", "torch.long"),
        changed("[2, 5]", "(2, 5)"),
        changed("{ones: [2, 5], dtype: int64}", "\n    ones: (2, 5)  # a shape\n    dtype: int64"),
        changed("[[1, 2, 3], [4, 5, 6]]", "[(1, 2, 3), (4, 5, 6)]"),
        changed("[3, 2]", "(3, 2,)"),
        changed("{ones: [2, 5], dtype: int64}", "{<<: {ones: [9], dtype: int64}, ones: [2, 5]}"),
    ],
)
def test_other_spellings_mean_the_same(text):
    assert meaning(text) == meaning(SMALL)


def test_spaces_and_chinese_in_the_path():
    (scenario,) = load(SMALL, name="我的 作业/第 1 题.yaml")
    assert scenario.name == "第 1 题"
    assert str(scenario.path_of("data\\x.npy")) == "我的 作业/data/x.npy"


def test_scalars():
    text = "[1e-5, 1_000, 010, False, None, no, -inf, .inf, 2024-01-02, '3', 12:30]"
    assert parse(text, "").plain() == [
        1e-5,
        1000,
        10,
        False,
        None,
        "no",
        -math.inf,
        math.inf,
        "2024-01-02",
        "3",
        "12:30",
    ]


def test_prose_is_left_alone():
    note = load(SMALL + "notes:\n  - en: 1.10\n    zh: 1，2，3\n  - en: 'shape: (2, 3), then (4,)'\n")[0].notes
    assert [note[0].en, note[0].zh, note[1].en] == ["1.10", "1，2，3", "shape: (2, 3), then (4,)"]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (changed("  class", "\tclass"), 2, "tab"),
        (changed("mode: ", "mode："), 4, "'：' is a full-width"),
        (changed("  class: ", "  class："), 2, "'：' is a full-width"),
        (changed("[3, 2]", "[3，2]"), 8, "'，' is a full-width"),
        (changed("2, ffn", "2，ffn"), 3, "'，' is a full-width"),
        (changed("[3, 2]", "【3, 2】"), 8, "'【' is a full-width"),
        (changed("eval", "ｅｖａｌ"), 4, "full-width"),
        (changed("eval", "“eval”"), 4, "typographic"),
        (changed("  class", "\u3000\u3000class"), 2, "U+3000"),
        (changed("mode: ", "mode:\u00a0"), 4, "U+00A0"),
        (changed("mode: ", "mode:"), 4, "a space after the key"),
        (SMALL + "mode: train\n", 9, "mode: this key is written twice (first at s.yaml:4)"),
        (changed("[3, 2]", "[3, 2"), 8, "Close each bracket"),
        (f"```yaml\n{SMALL}```", 1, "Markdown"),
        (SMALL + "---\nseed: 1\n", 10, "second document"),
        (SMALL + "seed: !!python/object/apply:os.getcwd []", 9, "Remove the tag"),
        ((SMALL + "title: 中文").encode("gbk"), 9, "not UTF-8"),
        (SMALL.encode("utf-16"), 1, "not UTF-8"),
        (SMALL.encode("utf-16-le"), 1, "UTF-8"),
        ("# nothing\n", 1, "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_the_message_names_the_line_and_the_cause(text, line, cause):
    message = refusal(load, text)
    assert message.startswith(f"s.yaml:{line}: ")
    assert cause in message


def aliases(item, levels):
    return "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} {item.replace('X', f'*a{i}')}\n" for i in range(levels))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#" * (limits.SCENARIO_BYTES + 1), "larger than"),
        ("a: " + "[" * 100_000, "nest more than"),
        ("a: (1, 2)\nb: " + "{" * 100_000, "a key must be a word"),
        (aliases("[X]", 40), "nest more than"),
        (aliases("[X, X, X, X, X, X, X, X, X]", 12), "aliases expand"),
        (aliases("{<<: [X, X]}", 1), "only a mapping"),
        ("a: &a [*a]", "before this alias"),
    ],
    ids=range(7),
)
def test_limits(text, cause):
    assert cause in refusal(load, text)


words = st.text("abc xyz:#-'\"[{,中", max_size=6)
plain_data = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.floats(allow_nan=False) | words,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(words, inner, max_size=4),
)


@given(plain_data, st.booleans())
def test_reads_what_the_library_writes(data, flow):
    yaml, out = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = flow
    yaml.dump(data, out)
    assert parse(out.getvalue(), "").plain() == data


@given(st.text("ab1 \n\t:-[]{}(),&*!%|>'\"\\U#?<：，\x00", max_size=40))
def test_any_text_is_read_or_refused(text):
    try:
        assert parse(text, "f:{line}").place.startswith("f:")
    except BadInput as error:
        assert str(error).startswith("f:")
