import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import tracer
from tracer.run.prepare import prepare
from tracer.run.vocabulary import read_checkpoint_info
from tracer.scenario.loader import load_scenario
from tracer.train import grammar, loop
from tracer.train.data import Pair, hold_out
from tracer.train.score import score
from tracer.views.curve import Curve
from tracer.views.output import to_string

CHECKPOINT = Path("outputs/translate.safetensors")
OWN = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, vocab_size, num_hiddens, num_heads, masked=True, fail=False, softmax=False):
        super().__init__()
        self.words, self.places = nn.Embedding(vocab_size, num_hiddens), nn.Embedding(30, num_hiddens)
        self.core = nn.Transformer(num_hiddens, num_heads, 1, 1, 32, 0.0, batch_first=True)
        self.head = nn.Linear(num_hiddens, vocab_size)
        self.head.weight = self.words.weight
        self.masked, self.fail, self.softmax = masked, fail, softmax

    def forward(self, src, tgt, valid_lens):
        assert not self.fail, "not written yet"
        padding = torch.arange(src.shape[1]) >= valid_lens[:, None]
        causal = torch.ones(tgt.shape[1], tgt.shape[1]).triu(1).bool() if self.masked else None
        x, y = (self.words(ids) + self.places(torch.arange(ids.shape[1])) for ids in (src, tgt))
        y = self.core(x, y, tgt_mask=causal, src_key_padding_mask=padding, memory_key_padding_mask=padding)
        return self.head(y).softmax(-1) if self.softmax else (self.head(y), y)
"""
pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")


@pytest.fixture
def train(cli):
    Path("own.py").write_text(OWN)
    Path("句 对.txt").write_text("A red cat.\t红猫。\nA dog.\t狗。\nA red dog!\t红狗！\n", encoding="utf-8")

    def train(*settings, options=()):
        base = ["train={pairs: 句 对.txt, held_out: 0, epochs: 3}", "model.args.num_heads=2"]
        return cli("train", "translate", *(part for each in (*base, *settings) for part in ("--set", each)), *options)

    return train


def test_the_default_task_is_learnt(cli):
    result = cli("train", "translate", "--set", "train.epochs=5", "--set", "model.args={num_layers: 1, dropout: 0}")
    assert result.code == 0
    assert "On 500 sentences never trained on" in result.out
    assert float(result.out.split("exact match ")[1].split("%")[0]) >= 95


def test_the_shipped_checkpoint_is_small_and_translates_what_it_never_saw():
    prepared = prepare(load_scenario("translate")[0])
    _, held = hold_out([Pair.of(*pair) for pair in grammar.sentence_pairs(0)], 0.1, 0)
    found = score(prepared.model, held, prepared.checkpoint, 20)
    assert (found.exact, found.bleu) == (500, pytest.approx(100))
    assert prepared.scenario.path_of(prepared.scenario.model.weights).stat().st_size < 1e6


def test_the_score_takes_any_reference_and_is_sacrebleus():
    from sacrebleu import corpus_bleu

    prepared = prepare(load_scenario("translate")[0])
    pairs = [("the cat sees a hat", "non"), ("the cat sees a hat", "le chat voit un chapeau")]
    pairs += [("my dog wants a ball", "mon chien veut une fleur")]
    found = score(prepared.model, [Pair.of(*pair) for pair in pairs], prepared.checkpoint, 20)
    outputs = ["le chat voit un chapeau", "mon chien veut une balle"]
    assert found.exact == 1
    assert found.bleu == pytest.approx(corpus_bleu(outputs, [[pairs[1][1], pairs[2][1]]]).score)


@pytest.mark.parametrize("model", ["Transformer", "own.py:Net"])
def test_the_printed_command_translates_with_the_new_checkpoint(train, cli, model):
    result = train(f"model.class={model}", "train.epochs=40")
    assert result.code == 0
    assert "later target token" not in result.out
    translated = cli(*shlex.split(result.err.splitlines()[-1])[1:])
    assert translated.code == 0, translated.err
    assert tracer.load("outputs/translate.trace").meta["generated"] == ["红猫。"]


def test_traces_at_chosen_epochs_show_the_weights_and_change_no_result(train):
    train()
    plain = load_file(CHECKPOINT)
    train("train.trace_epochs=[0, 3]", "train.trace_pair=[a blue cat, 猫]", options=["-o", "b.safetensors"])
    torch.testing.assert_close(load_file("b.safetensors"), plain, rtol=0, atol=0)
    before, after = (tracer.load(f"b.epoch{epoch}.trace") for epoch in (0, 3))
    np.testing.assert_array_equal(after["decoder.dense:weight"].value, plain["decoder.dense.weight"])
    assert after.labels["src"] == [["a", "<unk>(blue)", "cat", "<eos>"]]
    assert tracer.diff(before, after).first.code == "weights"


@pytest.mark.parametrize("finished", [0, 2])
def test_ctrl_c_keeps_the_last_finished_epoch(train, monkeypatch, finished):
    settings = ["train.schedule=constant", "train.batch_size=2"]
    train(*settings, "train.epochs=2")
    earlier, updates, real = CHECKPOINT.read_bytes(), [], loop.summed_loss

    def interrupted(*args):
        updates.append(None)
        if len(updates) == 2 * finished + 2:  # after the first update of the next epoch
            raise KeyboardInterrupt
        return real(*args)

    monkeypatch.setattr(loop, "summed_loss", interrupted)
    if finished:
        CHECKPOINT.unlink()
    result = train(*settings, "train.epochs=9")
    assert (result.code, "Ctrl-C" in result.err) == (130, True)
    assert CHECKPOINT.read_bytes() == earlier
    assert read_checkpoint_info(CHECKPOINT).epoch == 2
    assert list(CHECKPOINT.parent.iterdir()) == [CHECKPOINT]


def test_a_model_that_sees_the_future_is_told_so(train):
    assert "later target token" in train("model.class=own.py:Net", "model.args.masked=false").out


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        (["train.lr=1e30"], [], "the loss became"),
        (["train.pairs=句对.txt"], [], "Did you mean '句 对.txt'"),
        (["train.trace_epochs=[4]"], [], "training ends after epoch 3"),
        (["model.class=AddNorm"], [], "takes no vocab_size"),
        (["model.class=own.py:Net", "model.args.fail=true"], [], "own.py:15 raised AssertionError: not written yet"),
        (["model.class=own.py:Net", "model.args.softmax=true"], [], "Net.forward returned probabilities"),
        ([], ["-o", "model.pt"], "ends in .safetensors"),
        ([], ["-o", "own.py/a.safetensors"], "cannot write it"),
    ],
)
def test_a_failed_training_leaves_the_earlier_checkpoint(train, settings, options, message):
    CHECKPOINT.parent.mkdir()
    CHECKPOINT.write_text("earlier")
    result = train(*settings, options=options)
    assert (result.code, CHECKPOINT.read_text()) == (2, "earlier")
    assert message in result.err


@pytest.mark.parametrize(
    "values", [[2.0], [4, 2, 1, 0.01, 0], [5 / n for n in range(1, 201)]], ids=["one", "few", "many"]
)
def test_the_loss_curve(values, snapshot):
    assert to_string(Curve(values)) == snapshot
