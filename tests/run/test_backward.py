from pathlib import Path

import numpy as np
import pytest
import torch
from scenario_files import shared_tokenizers  # noqa: F401
from torch import nn

from tracer import BadInput
from tracer.run.backward import Backward
from tracer.run.execute import execute, execute_all
from tracer.run.prepare import prepare
from tracer.scenario.loader import load_scenario

TINY = """
model: {class: Transformer, args: {vocab_size: 11, num_hiddens: 8, num_heads: 2, ffn_num_hiddens: 8, num_layers: 1,
                                   dropout: 0.2}}
mode: train
inputs: {src: [[4, 5, 6], [7, 8, 0]], tgt: [[1, 2, 3, 4], [1, 5, 0, 0]], valid_lens: [3, 2]}
loss: {lengths: [4, 2]}
"""
LINEAR = (
    "model: {class: 'torch.nn:Linear', args: {in_features: 3, out_features: 2}}\ninputs: {input: {randn: [4, 3]}}\n"
)


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        Path(tmp_path, "s.yaml").write_text(text)
        return load_scenario(tmp_path / "s.yaml", overrides)[0]

    return load


@pytest.mark.parametrize(("kind", "optimizer"), [("sgd", torch.optim.SGD), ("adam", torch.optim.Adam)])
def test_a_training_step_equals_one_written_by_hand(load, kind, optimizer):
    scenario = load(TINY, f"optimizer={{kind: {kind}, lr: 0.05}}")
    trace = execute(scenario)

    prepared = prepare(scenario)
    model, outputs = prepared.model, {}
    for path, module in model.named_modules():
        module.register_forward_hook(lambda _, args, out, path=path: outputs.update({path: out}) or out.retain_grad())
    logits = model(**prepared.inputs)
    loss = nn.functional.cross_entropy(torch.cat([logits[0, :3], logits[1, :1]]), torch.tensor([2, 3, 4, 5]))
    loss.backward()
    before = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    optimizer(model.parameters(), lr=0.05).step()

    assert trace.meta["measured"]["loss"] == pytest.approx(loss.item(), abs=1e-6)
    assert trace.meta["measured"]["scored_tokens"] == 4
    for path, output in outputs.items():
        np.testing.assert_allclose(trace[path].grad, output.grad, atol=1e-6, err_msg=path)
    for name, weight in model.named_parameters():
        step = ":".join(name.rsplit(".", 1))
        np.testing.assert_array_equal(trace[step].value, before[name])
        np.testing.assert_allclose(trace[f"{step}.grad"].value, weight.grad, atol=1e-6)
        np.testing.assert_allclose(trace[f"{step}#2"].value, weight.detach(), atol=1e-4)
    norm = torch.cat([weight.grad.flatten() for weight in model.parameters()]).norm()
    assert trace.meta["measured"]["gradient_norm"] == pytest.approx(norm.item(), rel=1e-5)
    parts = ["encoder.embedding", "encoder.blks.block0", "decoder.embedding", "decoder.blks.block0", "decoder.dense"]
    assert list(trace.meta["gradient_norms"]) == parts


@pytest.mark.parametrize(
    ("kind", "reduce"), [("sum", torch.sum), ("mean", torch.mean), ("mean-square", lambda y: y.square().mean())]
)
def test_any_model_can_have_a_reduction_and_its_inputs_get_gradients(load, kind, reduce):
    scenario = load(LINEAR, f"loss.kind={kind}")
    trace, prepared = execute(scenario), prepare(scenario)
    x = prepared.inputs["input"].requires_grad_()
    reduce(prepared.model(x)).backward()
    np.testing.assert_allclose(trace[":input"].grad, x.grad, atol=1e-7)
    np.testing.assert_allclose(trace[":weight"].grad, prepared.model.weight.grad, atol=1e-7)


def test_a_model_with_no_weights_may_write_to_its_input(load):
    trace = execute(
        load("model: {class: 'torch.nn:ReLU', args: {inplace: true}}\ninputs: {input: [-1., 2.]}", "loss.kind=sum")
    )
    assert trace[":input"].grad.tolist() == [0, 1]


def test_sentences_end_in_eos_and_their_padding_is_not_scored():
    trace = execute(load_scenario("backward")[0])
    tgt, following = trace[":tgt"].value.tolist(), trace[":next_tokens"].value.tolist()
    assert following == [[*tgt[0][1:], 3], [*tgt[1][1:5], 3, -100, -100, -100]]


def test_a_sequence_first_target_is_shifted_along_its_positions(load):
    text = "model: {class: 'torch.nn:Embedding', args: {num_embeddings: 9, embedding_dim: 9}}\nloss: {}\n"
    trace = execute(load(text + "inputs: {input: {values: [[1, 4], [2, 5], [3, 6]], axes: [position, batch]}}"))
    assert trace[":next_tokens"].value.tolist() == [[2, 3, -100], [5, 6, -100]]


def test_residual_connections_keep_the_first_gradient_near_the_last():
    residual, plain, normed = execute_all(load_scenario("residual-gradients"))
    ratios = [
        t.meta["gradient_norms"]["layers.0"] / t.meta["gradient_norms"]["layers.15"] for t in (residual, normed, plain)
    ]
    assert 4 > ratios[0] > 0.25 > 0.1 > ratios[1] > 1e-6 > ratios[2] > 0
    assert normed.meta["tables"][-1]["columns"][1:] == ["residual", "plain", "plain-norm"]


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (TINY, ["loss.lengths=[4]"], "loss.lengths: give 2 lengths"),
        (TINY, ["loss.lengths=[5, 1]"], "each at most 4"),
        (TINY, ["loss.lengths=[1, 0]"], "no target token has a next token"),
        (TINY, ["loss.target=tgts"], "Did you mean 'tgt'"),
        (LINEAR, ["loss={}"], "cross-entropy needs token ids"),
        ("model: 'torch.nn:Identity'\ninputs: {input: [[1, 2]]}", ["loss.kind=sum"], "no floating-point tensor"),
        ("model: 'torch.nn:ReLU'\ninputs: {input: [1.]}", ["loss.kind=sum", "optimizer={}"], "no weights to update"),
        (
            "model: {class: 'torch.nn:Embedding', args: {num_embeddings: 9, embedding_dim: 4}}",
            ["loss={}", "inputs.input=[[1, 8]]"],
            "only 4 logits per position",
        ),
    ],
)
def test_a_loss_that_does_not_suit_is_refused(load, text, overrides, message):
    with pytest.raises(BadInput, match=message):
        execute(load(text, *overrides))


@pytest.mark.pretrained
@pytest.mark.usefixtures("shared_tokenizers")
@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("distilbert/distilgpt2", {"input_ids": ["The cat sat down.", "Hi there"]}),
        ("google-t5/t5-small", {"input_ids": ["Good day.", "No."], "decoder_input_ids": ["Guten Tag.", "Nein"]}),
    ],
)
def test_the_loss_of_a_padded_pretrained_batch_is_the_librarys_own(load, name, inputs):
    settings = [f"inputs.{key}.text={texts}" for key, texts in inputs.items()]
    prepared = prepare(load(f"model: {{pretrained: {name}}}\nloss: {{}}", *settings))
    job = Backward(prepared)
    job.run()
    rows = prepared.tokenizer([*inputs.values()][-1])["input_ids"]
    labels = nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=-100)
    theirs = prepared.model(
        prepared.inputs["input_ids"], attention_mask=prepared.inputs["attention_mask"], labels=labels
    )
    assert job.loss == pytest.approx(theirs.loss.item(), rel=1e-5)
