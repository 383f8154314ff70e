import json
import random
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from scenario_files import SMALL, changed, in_empty_folder, load, refusal, write  # noqa: F401

from tracer import limits
from tracer.errors import BadInput
from tracer.scenario.document import read
from tracer.scenario.loader import load_scenario
from tracer.scenario.schema import json_schema
from tracer.scenario.shipped import FOLDER, shipped

RUNS = (
    SMALL
    + """\
notes: [{en: common}]
runs:
  plain:
  other:
    mode: train
    model: {args: {dropout: 0.5}}
    model.args.num_heads: 4
    inputs: {src: {zeros: [1, 2]}}
    notes: [{en: own}]
"""
)


@pytest.mark.parametrize(
    ("text", "start", "advice"),
    [
        (changed("mode:", "mdoe:"), "4: mdoe", "Did you mean 'mode'?"),
        (changed("model", "modle"), "1: modle", "Did you mean 'model'?"),
        (changed("eval", "evl"), "4: mode", "Did you mean 'eval'?"),
        (changed("class", "clas"), "2: model.clas", "Did you mean 'class'?"),
        (changed("ones", "one"), "6: inputs.src.one", "Did you mean 'ones'?"),
        (changed("int64", "int46"), "6: inputs.src.dtype", "Did you mean 'int64'?"),
        (changed("mode:", "  mode:"), "4: model.mode", "top level"),
        (changed("  args", "args"), "3: args", "under `model`"),
        (changed("mode: eval", "  dropout: 0"), "4: model.dropout", "under `args`"),
        (changed("[2, 5]", "2x5"), "6: inputs.src.ones", "like [2, 3, 4]"),
        (changed("[2, 5]", "[2, true]"), "6: inputs.src.ones.1", "whole number"),
        (changed("ones", "randint"), "6: inputs.src", "needs `high`"),
        (changed("dtype: int64", "zeros: [1]"), "6: inputs.src", "Keep one"),
        (changed("dtype: int64", "seed: 1"), "6: inputs.src.seed", "goes with rand"),
        (changed("[4, 5, 6]", "[4, 5]"), "7: inputs.tgt", "(3,) and (2,)"),
        (changed("[3, 2]", "[3 2]"), "8: inputs.valid_lens", "commas"),
        (changed("[3, 2]", "torch.tensor([3, 2])"), "8: inputs.valid_lens", "like [3, 2]"),
        (changed("[3, 2]", "{text: Hello, world}"), "8: inputs.valid_lens.world", "quotes"),
        (changed("[3, 2]", "{from: encoder-blok}"), "8: inputs.valid_lens.from", "Did you mean 'encoder-block'?"),
        (changed("[3, 2]", "{from: s.yaml}"), "8: inputs.valid_lens.from", "leads back"),
        (changed("[3, 2]", "\n    from:\n      modle: X"), "10: modle", "Did you mean 'model'?"),
        (SMALL + "device: gpu", "9: device", "cuda"),
        (SMALL + "optimizer: {}", "9: optimizer", "loss: {}"),
        (SMALL + "check: {intended: [scal]}", "9: check.intended.0", "Did you mean 'scale'?"),
        (SMALL + "expect:\n- {step: a}", "10: expect.0", "expects nothing"),
        (SMALL + "expect:\n- {equals: {stpe: a}}", "10: expect.0.equals.stpe", "Did you mean 'step'?"),
        (SMALL + "expect:\n- {measure: men, value: 1}", "10: expect.0.measure.0", "Did you mean 'mean'?"),
        (RUNS + "expect: [{equals: {run: othre}}]", "18: expect.0", "Did you mean 'other'?"),
        (RUNS.replace("train", "trian"), "13: mode", "Did you mean 'train'?"),
        (RUNS.replace("plain", "../up"), "11: runs.../up", "file names"),
        (RUNS.replace("plain", "Other"), "12: runs.other", "only in case"),
        ("seed: 1", "1: model", "missing"),
        (changed("[2, 5]", "[100000, 100000, 100000]"), "6: inputs.src", "smaller"),
        (changed("[2, 5]", "[0, 100000, 100000]"), "6: inputs.src", "smaller"),
        (changed("layers: 1", "layers: 1000000000"), "3: model.args.num_layers", "fewer"),
        (changed("layers: 1", "layers: '1e9'"), "3: model.args.num_layers", "fewer"),
        (changed("size: 20", "size: 2000000000"), "3: model.args.vocab_size", "smaller"),
        (changed("hiddens: 8", "hiddens: 1e300"), "3: model.args.num_hiddens", "smaller"),
        (changed("layers: 1", "layers: 1, norm_shape: [1e6, 1e6]"), "3: model.args.norm_shape", "smaller"),
        (SMALL + "runs:\n" + "".join(f"  r{i}:\n" for i in range(65)), "1: runs", "64 runs"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_fault_gives_file_line_key_and_a_way_out(text, start, advice):
    message = refusal(load, text)
    assert message.startswith(f"s.yaml:{start}: ")
    assert advice in message


def test_runs_change_only_what_they_name():
    plain, other = load(RUNS)
    assert (plain.run, plain.mode, other.run, other.mode) == ("plain", "eval", "other", "train")
    assert other.model.args == plain.model.args | {"dropout": 0.5, "num_heads": 4}
    assert other.resolved()["inputs"] == plain.resolved()["inputs"] | {"src": {"zeros": [1, 2]}}
    assert [[note.en for note in run.notes] for run in (plain, other)] == [["common"], ["common", "own"]]
    assert str(other.blame("model.args.num_heads", "x")) == "s.yaml:15: model.args.num_heads: x"
    assert str(plain.blame("model.args.num_heads", "x")) == "s.yaml:3: model.args.num_heads: x"


def test_one_run_by_name():
    assert [scenario.run for scenario in load_scenario(write("s.yaml", RUNS), run="other")] == ["other"]
    assert "Did you mean 'other'?" in refusal(load_scenario, "s.yaml", run="othr")
    assert "no named runs" in refusal(load_scenario, "ffn", run="a")


@pytest.mark.parametrize(
    ("setting", "key", "value"),
    [
        ("model.args.num_heads=1", "model.args.num_heads", 1),
        ("model.args.dropout=1e-5", "model.args.dropout", 1e-5),
        ("model.args={a: 1}", "model.args", {"a": 1}),
        ("model.weights.a.bias=[1, 2]", "model.weights", {"a.bias": [1, 2]}),
        ("inputs.valid_lens.0=1", "inputs.valid_lens", [1, 2]),
        ("inputs.valid_lens.dtype=int32", "inputs.valid_lens", {"values": [3, 2], "dtype": "int32"}),
        ("inputs.valid_lens=null", "inputs.valid_lens", None),
        ("inputs.src.ones=(3, 4)", "inputs.src.ones", [3, 4]),
        ("title=a=b", "title", "a=b"),
    ],
)
def test_set_wins_in_every_run(setting, key, value):
    for scenario in load(RUNS, setting):
        found = scenario.resolved()
        for part in key.split("."):
            found = found[part]
        assert found == value


def test_set_in_one_run():
    assert [scenario.seed for scenario in load(RUNS, "runs.other.seed=3")] == [0, 3]
    assert "no such run" in refusal(load, RUNS, "runs.othr.seed=3")


def test_faults_in_set():
    assert refusal(load, SMALL, "seed=x").startswith("s.yaml (--set): seed: ")
    assert "Did you mean 'model.args.num_heads'?" in refusal(load, SMALL, "num_heads=4")
    assert "KEY=VALUE" in refusal(load, SMALL, "seed")
    assert "2 items" in refusal(load, SMALL, "inputs.valid_lens.2=1")


def test_a_path_from_set_starts_from_the_current_folder_first():
    beside, here = write("lesson/w.pt", ""), write("w.pt", "")
    (written,) = load(changed("  args", "  weights: w.pt\n  args"), name="lesson/s.yaml")
    (typed,) = load(SMALL, "model.weights=w.pt", name="lesson/s.yaml")
    assert (written.file_at("model.weights", "w.pt"), typed.file_at("model.weights", "w.pt")) == (beside, here)
    here.unlink()
    assert typed.file_at("model.weights", "w.pt") == beside


def test_what_is_not_a_scenario():
    write("mine.yaml", SMALL)
    assert "Did you mean 'mine.yaml'?" in refusal(load_scenario, "mine")
    assert "Did you mean 'transformer'?" in refusal(load_scenario, "transfomer")
    assert "Did you mean 'ffn'?" in refusal(load_scenario, "scenarios/ffn.yaml")
    assert "trace show" in refusal(load_scenario, write("a.trace", "PK"))
    assert "trace new" in refusal(load_scenario, write("a.py", "x = 1"))
    assert "folder" in refusal(load_scenario, ".")
    assert "no such file" in refusal(load_scenario, "x" * 5000)


def test_a_schema_error_needs_nothing_heavy():
    code = (
        "import sys\nfrom tracer.cli import main\ntry: main(['run', 's.yaml'])\n"
        "finally: print([name for name in ('torch', 'numpy', 'pandas') if name in sys.modules])"
    )
    write("s.yaml", changed("mode:", "mdoe:"))
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "[]\n", 1)


def test_the_published_schema_is_current_and_takes_every_shipped_scenario():
    published = json.loads((FOLDER / "schema.json").read_text(encoding="utf-8"))
    assert published == json_schema(), "Run: trace schema > scenarios/schema.json"
    validator = jsonschema.Draft202012Validator(published)
    validator.check_schema(published)
    for name, path in shipped().items():
        assert [error.message for error in validator.iter_errors(read(path, name).plain())] == [], name
    for text in (changed("mode:", "mdoe:"), changed("ones", "one"), RUNS.replace("    mode", "    mdoe"), "seed: 1"):
        assert not validator.is_valid(read(write("s.yaml", text), "").plain())


PIECES = [
    "null",
    "[]",
    "{}",
    "-1",
    "1e400",
    "nan",
    "true",
    "x",
    "[[1], 2]",
    "{from: {}}",
    "{a.b: 1}",
    "9" * 400,
    "''",
    "[null]",
]


@pytest.mark.parametrize("name", ["encoder", "decoder-block", "norms"])
def test_a_damaged_scenario_loads_or_is_refused(name):
    dice = random.Random(0)
    text = re.sub(r"(en|zh): .*", r"\1: x", shipped()[name].read_text(encoding="utf-8"))
    words = list(re.finditer(r"[\w.-]+|\[[^][]*\]", text))
    outcomes = set()
    for _ in range(40):
        word = dice.choice(words)
        try:
            load(text[: word.start()] + dice.choice([*PIECES, dice.choice(words)[0]]) + text[word.end() :])
            outcomes.add("loaded")
        except BadInput as error:
            assert re.match(r"s\.yaml:\d+: ", str(error))
            outcomes.add("refused")
    assert outcomes == {"loaded", "refused"}


def test_the_manual_has_every_key_and_limit():
    docs = Path(__file__).parents[2] / "docs"
    words = set(re.findall(r"\w+", (docs / "scenarios.md").read_text(encoding="utf-8")))
    schema = json_schema()
    sections = [schema, *(schema["$defs"][name] for name in ("Model", "Check", "Input", "Note", "Expectation"))]
    assert {key for section in sections for key in section["properties"]} - words == set()
    stated = (docs / "limits.md").read_text(encoding="utf-8")
    assert [name for name in vars(limits) if name.isupper() and f"`{name}`" not in stated] == []
