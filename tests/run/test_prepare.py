"""Models, weights and inputs."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from scenario_files import SMALL, changed, in_empty_folder, load, refusal, run, write  # noqa: F401

from tracer.models import EncoderBlock, Transformer
from tracer.run.prepare import prepare

D2L = Path(__file__).parents[1] / "data" / "d2l"
ECHO = "import torch\nclass Echo(torch.nn.Module):\n    def forward(self, **inputs): return inputs\n"
LINEAR = "model: {class: torch.nn:Linear, args: {in_features: 2, out_features: 3}}\ninputs: {input: [[1.0, 2]]}\n"


def prepared(text, *overrides):
    return prepare(load(text, *overrides)[0])


def inputs(text, *overrides):
    write("echo.py", ECHO)
    return prepared(f"model: {{class: echo.py:Echo}}\ninputs: {{{text}}}", *overrides).inputs


def seeded(seed):
    return {"generator": torch.Generator().manual_seed(seed)}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("[3, 2]", torch.tensor([3, 2])),
        ("[[1, 2.5], [0, -inf]]", torch.tensor([[1, 2.5], [0, -torch.inf]])),
        ("[true, false]", torch.tensor([True, False])),
        ("[]", torch.tensor([])),
        ("{values: 3}", torch.tensor(3)),
        ("{values: [1, 0], dtype: bool}", torch.tensor([True, False])),
        ("{values: [0.1], dtype: double}", torch.tensor([0.1], dtype=torch.float64)),
        ("{ones: [2, 1]}", torch.ones(2, 1)),
        ("{zeros: 3, dtype: half}", torch.zeros(3, dtype=torch.float16)),
        ("{arange: [2, 3]}", torch.arange(6).view(2, 3)),
        ("{arange: 3, start: 1, by: 0.5}", torch.tensor([1, 1.5, 2])),
        ("{randn: [2, 3], seed: 7}", torch.randn(2, 3, **seeded(7))),
        ("{randn: [2, 3], std: 2}", torch.randn(2, 3, **seeded(1)) * 2),
        ("{rand: 4, low: -1}", torch.rand(4, **seeded(1)) * 2 - 1),
        ("{randint: [2, 5], low: 4, high: 9}", torch.randint(4, 9, (2, 5), **seeded(1))),
        ("{tril: [2, 2]}", torch.tensor([[True, False], [True, True]])),
        ("{triu: [2, 2], diagonal: 1}", torch.tensor([[False, True], [False, False]])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tensors(written, expected):
    torch.testing.assert_close(inputs(f"x: {written}")["x"], expected, rtol=0, atol=0)


def test_what_is_not_a_tensor():
    found = inputs("a: 2, b: null, c: word, d: {list: [1, [2], {ones: 1}]}, e: {dict: {k: [1], n: 0}}, f: {same: e}")
    assert [found[name] for name in "abcd"] == [2, None, "word", [1, [2], torch.ones(1)]]
    assert found["e"] == {"k": torch.tensor([1]), "n": 0}
    assert found["e"].n == 0
    assert found["f"] is found["e"]


def test_random_inputs_follow_the_seed_and_not_their_names_or_dtype():
    first, renamed = inputs("a: {randn: 4}, b: {randn: 4}"), inputs("n: [1], x: {randn: 4}", "dtype=float64")
    assert not first["a"].equal(first["b"])
    assert first["a"].double().equal(renamed["x"])
    assert not first["a"].equal(inputs("a: {randn: 4}", "seed=5")["a"])


def test_files():
    np.save("a.npy", np.array([[1.5, 2]], dtype=">f8"))
    save_file({"p": torch.tensor([1]), "q": torch.tensor([2])}, "b.safetensors")
    torch.save(torch.tensor([True]), "c.pt")
    found = inputs("a: {file: a.npy}, b: {file: b.safetensors, key: q}, c: {file: c.pt}")
    torch.testing.assert_close(
        found, {"a": torch.tensor([[1.5, 2]]), "b": torch.tensor([2]), "c": torch.tensor([True])}
    )
    assert "It has p, q." in refusal(inputs, "b: {file: b.safetensors}")
    assert "Did you mean 'a.npy'?" in refusal(inputs, "a: {file: aa.npy}")


def test_an_input_from_another_module():
    torch.manual_seed(0)
    block = EncoderBlock(24, 8, 48, [100, 24], 0.5).eval()
    assert inputs("x: {from: encoder-block}")["x"].equal(block(torch.ones(2, 100, 24), torch.tensor([3, 2])))
    inline = "{from: {model: torch.nn:ReLU, inputs: {input: [-1.0, 2]}}"
    found = inputs(f"x: {inline}}}, y: {inline}, step: ':input'}}")
    assert [found["x"].tolist(), found["y"].tolist()] == [[0, 2], [-1, 2]]


def test_axes_and_labels_reach_the_trace():
    trace = run(changed("[[1, 2, 3], [4, 5, 6]]", "{values: [[1, 2], [3, 4]], labels: [[a, 1], [猫, no]]}"))
    assert trace.labels["tgt"] == [["a", "1"], ["猫", "no"]]
    assert run(LINEAR, "inputs.input.axes=[position, feature]")[""].axes[0] == "position"
    assert "one for each axis" in refusal(run, LINEAR, "inputs.input.axes=[batch]")
    assert "inputs.input.axes: there is no axis name 'bach'" in refusal(run, LINEAR, "inputs.input.axes=[bach, null]")
    assert "every position" in refusal(run, LINEAR, "inputs.input.labels=[a, b, c]")


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_a_run_equals_the_plain_script(mode):
    linear = "{class: torch.nn:Linear, args: {in_features: 1, out_features: 2}, weights: {bias: 3}}"
    write("lens.yaml", f"model: {linear}\ninputs: {{input: [1.0]}}")
    trace = run(SMALL, "seed=3", f"mode={mode}", "model.args.dropout=0.5", "inputs.valid_lens={from: lens.yaml}")
    torch.manual_seed(3)
    model = Transformer(20, 8, 2, 16, 1, dropout=0.5).train(mode == "train")
    assert trace.output.equal(model(*(torch.tensor(trace[f":{name}"].value) for name in ("src", "tgt", "valid_lens"))))
    assert trace.output.requires_grad == (mode == "train")


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "float16"])
def test_dtype_reaches_weights_and_float_inputs(dtype):
    trace = run(LINEAR, f"dtype={dtype}")
    assert {step.dtype for step in trace.nodes} == {dtype}


def test_filters():
    trace = run(SMALL, "keep=encoder.*.ffn", "values=summary")
    assert trace["encoder.blks.block0.ffn.relu:relu"].value is not None
    assert trace["decoder.dense:linear"].value is None
    assert trace["decoder.dense:linear"].summary is not None
    assert "Did you mean 'encoder'?" in refusal(run, SMALL, "keep=encodr")


@pytest.mark.parametrize(("written", "has_bias"), [("False", False), ("no", False), ("'false'", False), ("yes", True)])
def test_words_for_false_are_false(written, has_bias):
    assert (
        prepared(SMALL, f"model.args.use_bias={written}").model.encoder.blks.block0.attention.W_q.bias is not None
    ) == has_bias
    assert (prepared(LINEAR, f"model.args.bias={written}").model.bias is not None) == has_bias


def test_a_module_as_an_argument():
    layer = (
        "{class: torch.nn:TransformerEncoderLayer, args: {d_model: 4, nhead: 2, dim_feedforward: 8, batch_first: true}}"
    )
    text = f"model: {{class: torch.nn:TransformerEncoder, args: {{num_layers: 2, encoder_layer: {layer}}}}}\n"
    assert run(text + "inputs: {src: {randn: [1, 3, 4]}}")["layers.1"].shape == (1, 3, 4)


def test_the_books_weights_and_inputs_give_its_logits():
    given = ", ".join(
        f"{name}: {{file: '{D2L}/expected.safetensors', key: {name}}}" for name in ("src", "tgt", "valid_lens")
    )
    trace = run(SMALL, "model.args.num_layers=2", f"model.weights={D2L}/weights.safetensors", f"inputs={{{given}}}")
    expected = load_file(D2L / "expected.safetensors")["train/decoder.dense"]
    torch.testing.assert_close(trace.output, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"epoch": 3, "model": state},
        lambda state: {f"module.{k}": v for k, v in state.items()},
    ],
)
def test_state_dicts_as_training_scripts_save_them(wrap):
    state = {"weight": torch.randn(3, 2), "bias": torch.randn(3)}
    torch.save(wrap(state), "net.pt")
    torch.testing.assert_close(dict(prepared(LINEAR, "model.weights=net.pt").model.state_dict()), state)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_files_never_run_code():
    torch.save({"weight": Trap()}, "zip.pt")
    write("bare.pt", pickle.dumps(Trap()))
    np.save("x.npy", np.array([Trap()]), allow_pickle=True)
    for setting in ("model.weights=zip.pt", "model.weights=bare.pt", "inputs.input={file: zip.pt}"):
        assert "state_dict()" in refusal(run, LINEAR, setting)
    assert "cannot read x.npy" in refusal(run, LINEAR, "inputs.input={file: x.npy}")
    assert not Path("ran").exists()


def test_weights_that_do_not_fit():
    save_file({"weight": torch.ones(3, 2), "b": torch.ones(3)}, "names.safetensors")
    save_file({"weight": torch.ones(2, 3), "bias": torch.ones(3)}, "shape.safetensors")
    torch.save({"weight": torch.ones(3, 2)}, "whole.pt")
    write("cut.pt", Path("whole.pt").read_bytes()[:200])
    write("cut.safetensors", Path("shape.safetensors").read_bytes()[:-4])
    for weights, words in {
        "names.safetensors": "it lacks bias; the model has no b.",
        "shape.safetensors": "has the shape (2, 3), but the model's is (3, 2)",
        "cut.pt": "cannot read cut.pt",
        "cut.safetensors": "cannot read cut.safetensors",
        "s.yaml": "cannot read s.yaml",
        "{wieght: 0}": "Did you mean 'weight'?",
        "{bias: [1, 2]}": "the model's is (3,)",
        "{bias: [1, x, 2]}": "'x' is not a number",
    }.items():
        assert words in refusal(run, LINEAR, f"model.weights={weights}")


def test_weights_from_a_model_with_other_names():
    write("mine.py", "from torch import nn\nclass Net(nn.Module):\n"
          "    def __init__(self):\n        super().__init__()\n"
          "        self.down, self.up = nn.Linear(4, 8), nn.Linear(4, 4)\n"
          "    def forward(self, x): return self.down(self.up(x).relu())\n")  # fmt: skip
    trace = run("model: {class: mine.py:Net, weights: {from: ffn}}\ninputs: {x: {ones: [2, 3, 4]}}")
    np.testing.assert_allclose(trace[""].value[0, 0, :2], [-0.7371, -0.2657], atol=5e-4)
    assert refusal(run, LINEAR, "model.weights={from: ffn}").startswith("s.yaml (--set): model.weights: ")


@pytest.mark.parametrize(
    ("old", "new", "start", "advice"),
    [
        ("Transformer", "Transfomer", "2: model.class", "Did you mean 'Transformer'?"),
        ("Transformer", "nn.LayerNorm", "2: model.class", "Did you mean 'torch.nn:LayerNorm'?"),
        ("Transformer", "torch.nn:Layernorm", "2: model.class", "Did you mean 'LayerNorm'?"),
        ("Transformer", "absent.py:Net", "2: model.class", "there is no file absent.py"),
        ("Transformer", "absent:Net", "2: model.class", "Install it"),
        ("heads: 2", "heads: 3", "3: model.args.num_heads", "Try 1, 2 or 4."),
        ("heads: 2", "heads: two", "3: model.args.num_heads", "whole number"),
        ("heads: 2", "heads: 0", "3: model.args.num_heads", "from 1"),
        ("num_heads", "num_head", "3: model.args.num_head", "Did you mean 'num_heads'?"),
        ("num_heads: 2, ", "", "3: model.args", "needs num_heads"),
        ("layers: 1", "layers: 1, dropout: 2", "3: model.args.dropout", "from 0 to 1"),
        ("layers: 1", "layers: 1, quirks: book", "3: model.args.quirks", "d2l"),
        ("layers: 1", "layers: 1, norm_shape: [100, 8]", "3: model.args.norm_shape", "give inputs.src 100 positions"),
        ("layers: 1", "layers: 1, norm_shape: [5, 8]", "3: model.args.norm_shape", "give inputs.tgt 5 positions"),
        ("5, 6]", "5, 20]", "7: inputs.tgt", "20 is outside the vocabulary of 20"),
        ("5, 6]", "5, -1]", "7: inputs.tgt", "from 0 to 19"),
        (", dtype: int64", "", "6: inputs.src", "Add `dtype: int64`"),
        ("ones", "randn", "6: inputs.src.dtype", "does not fit int64"),
        ("[2, 5]", "[2, 5001]", "6: inputs.src", "Shorten it"),
        ("[[1, 2, 3], [4, 5, 6]]", "[1, 2, 3]", "7: inputs.tgt", "not (batch, position)"),
        ("[4, 5, 6]]", "[4, 5, 6], [1, 1, 1]]", "7: inputs.tgt", "3 samples, but src has 2"),
        ("[[1, 2, 3], [4, 5, 6]]", "{text: a cat}", "7: inputs.tgt", "needs a vocabulary"),
        ("  tgt: [[1, 2, 3], [4, 5, 6]]\n", "", "5: inputs", "needs tgt"),
        ("[3, 2]", "[3, 2, 1]", "8: inputs.valid_lens", "one length per sample"),
        ("[3, 2]", "3", "8: inputs.valid_lens", "must be a tensor"),
        ("valid_lens", "valid_len", "8: inputs.valid_len", "Did you mean 'valid_lens'?"),
        ("mode: eval", "check: {causal: tg}", "4: check.causal", "Did you mean 'tgt'?"),
        ("mode: eval", "device: cuda:63", "4: device", "device: cpu"),
    ],
)
def test_bad_input_gives_file_line_key_and_a_way_out(old, new, start, advice):
    message = refusal(run, changed(old, new))
    assert message.startswith(f"s.yaml:{start}: ")
    assert advice in message
    assert "\n" not in message


def test_bad_input_to_torchs_own_layers():
    assert "write 1.0 for 1" in refusal(run, LINEAR, "inputs.input=[[1, 2]]")
    assert "Make its last size 2" in refusal(run, LINEAR, "inputs.input=[[1.0]]")
    assert "limit" in refusal(run, LINEAR, "model.args={in_features: 33000, out_features: 33000}")
    assert "limit" in refusal(run, "model: {class: torch.nn:Transformer, args: {num_encoder_layers: 1000}}")


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_device_works_or_says_why_not(device):
    if getattr(torch, device).is_available():
        np.testing.assert_allclose(run(SMALL, f"device={device}")[""].value, run(SMALL)[""].value, atol=1e-3)
    else:
        assert f"device: cannot use {device}: " in refusal(run, SMALL, f"device={device}")
