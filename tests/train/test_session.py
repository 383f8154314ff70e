import itertools
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import tracer
from tracer.models import Transformer
from tracer.run.prepare import prepare
from tracer.run.vocabulary import Vocabulary, read_checkpoint_info
from tracer.scenario.loader import load_scenario
from tracer.train import grammar, loop
from tracer.train.data import Pair, hold_out, pack
from tracer.train.score import score, sees_future
from tracer.views.curve import Curve
from tracer.views.output import to_string

CHECKPOINT = Path("outputs/translate.safetensors")
FORMAT_1 = Path(__file__).parents[1] / "data" / "formats" / "v1.safetensors"
NOISY = """
import random, numpy, torch
from own import Net

class Noisy(Net):
    def __init__(self, vocab_size, num_hiddens, num_heads):
        super().__init__(vocab_size, num_hiddens, num_heads)
        self.register_buffer("calls", torch.zeros(()), persistent=False)
        self.unused = torch.nn.Linear(1, 1)

    def forward(self, src, tgt, valid_lens):
        logits, _ = super().forward(src, tgt, valid_lens)
        if self.training:
            self.calls += 1
            logits = logits * (1 + (self.calls + random.gauss() + numpy.random.randn() + torch.rand(())) / 9)
        return logits
"""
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
        base = ["train={pairs: 句 对.txt, held_out: 0, epochs: 3, max_length: 6}", "model.args.num_heads=2"]
        if not any(".py:" in each for each in settings):
            base.append("model.args={num_hiddens: 16, num_heads: 2, num_layers: 1}")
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


@pytest.fixture
def stopped(train, monkeypatch):
    """Trains until `error` is raised in place of the given update."""

    def stopped(update, *settings, error=KeyboardInterrupt):
        updates, real = itertools.count(1), loop.summed_loss

        def failing(*args):
            if next(updates) == update:
                raise error
            return real(*args)

        with monkeypatch.context() as patch:
            patch.setattr(loop, "summed_loss", failing)
            return train(*settings)

    return stopped


def outputs():
    return {file.name: file.read_bytes() for file in CHECKPOINT.parent.glob("*")}


def test_ctrl_c_keeps_the_last_finished_epoch(train, stopped):
    settings = ["train.schedule=constant", "train.batch_size=2"]
    train(*settings, "train.epochs=2")
    earlier = CHECKPOINT.read_bytes()
    CHECKPOINT.unlink()
    result = stopped(6, *settings, "train.epochs=9")
    assert (result.code, "Ctrl-C" in result.err) == (130, True)
    assert CHECKPOINT.read_bytes() == earlier
    assert read_checkpoint_info(CHECKPOINT).epoch == 2


def test_ctrl_c_leaves_a_finished_checkpoint_and_its_traces(train, stopped, cli):
    train("train.trace_epochs=[0, 1]")
    earlier = outputs()
    assert stopped(1, "train.trace_epochs=[0, 1]", "seed=1").code == 130
    assert outputs() == earlier
    result = stopped(2, "train.trace_epochs=[0, 1]", "seed=1")
    assert (result.code, "left as it was" in result.err) == (130, True)
    assert outputs().items() > earlier.items()
    [command] = (line for line in result.err.splitlines() if "trace run" in line)
    assert ".unfinished-" in command
    assert cli(*shlex.split(command)[1:], "--set", "generate.max_tokens=1").code == 0


@pytest.mark.parametrize("model", ["Transformer", "noisy.py:Noisy"])
def test_a_resumed_run_ends_as_an_unbroken_one(train, stopped, model):
    Path("noisy.py").write_text(NOISY)
    settings = [f"model.class={model}", "train.batch_size=2", "train.epochs=4", "train.trace_epochs=[1, 4]"]
    whole = train(*settings, options=["-o", "whole.safetensors"])
    assert stopped(4, *settings).code == 130
    assert stopped(3, *settings, error=MemoryError).code == 2
    resumed = train(*settings)
    assert "resumed after epoch 2" in resumed.out
    assert CHECKPOINT.read_bytes() == Path("whole.safetensors").read_bytes()
    assert len({result.out.partition("by epoch")[2].partition(" (")[0] for result in (whole, resumed)}) == 1
    assert sorted(outputs()) == ["translate.epoch1.trace", "translate.epoch4.trace", CHECKPOINT.name]
    for epoch in (1, 4):
        traces = (tracer.load(f"{name}.epoch{epoch}.trace") for name in ("whole", "outputs/translate"))
        np.testing.assert_array_equal(*(trace.output for trace in traces))


def test_only_the_same_run_resumes(train, stopped):
    Path("noisy.py").write_text(NOISY)
    model = "model.class=noisy.py:Noisy"
    stopped(2, model)
    results = [
        train(model, change) for change in ("seed=1", "train.lr=0.1", "train.epochs=2", "model.args.num_heads=4")
    ]
    for file, old, new in (("句 对.txt", "dog", "cow"), ("own.py", "32, 0.0", "32, 0.5"), ("noisy.py", "/ 9", "/ 8")):
        text = Path(file).read_text("utf-8")
        Path(file).write_text(text.replace(old, new), "utf-8")
        results.append(train(model))
        Path(file).write_text(text, "utf-8")
    for result in results:
        assert "new random start" in result.out
        assert "Not resumed" in result.out
    [unfinished] = CHECKPOINT.parent.glob("*.unfinished-*")
    state = unfinished.read_bytes()
    unfinished.write_bytes(state[:-9])
    assert "Delete it to start again" in train(model).err
    unfinished.write_bytes(state)
    assert "resumed after epoch 1" in train(model).out


@pytest.mark.parametrize("name", ["mine.safetensors", "mine.epoch3.trace"])
def test_a_file_that_we_did_not_write_stops_the_run_before_it_trains(train, name):
    save_file({"weight": torch.ones(1)}, name)
    earlier = Path(name).read_bytes()
    result = train("train.trace_epochs=[3]", options=["-o", "mine.safetensors"])
    assert (result.code, Path(name).read_bytes()) == (2, earlier)
    assert "epoch 1" not in result.err


def test_a_checkpoint_of_format_1_still_translates(cli):
    result = cli("run", "translate", "--set", f"model.weights={FORMAT_1}", "--set", "inputs.src.text=A red cat.")
    assert result.code == 0
    assert tracer.load("outputs/translate.trace").meta["generated"] == ["红猫。"]


def test_a_model_that_sees_the_future_is_told_so(train):
    assert "later target token" in train("model.class=own.py:Net", "model.args.masked=false").out


class Recurrent(torch.nn.Module):
    def __init__(self, both_ways):
        super().__init__()
        self.words, self.rnn = torch.nn.Embedding(9, 4), torch.nn.GRU(4, 9, batch_first=True, bidirectional=both_ways)

    def forward(self, *inputs):
        source, target = map(self.words, inputs[:2])
        return self.rnn(target + source.mean(1, keepdim=True))[0], target.flip(1)


@pytest.mark.parametrize(
    ("build", "leaks"),
    [
        (lambda: Recurrent(both_ways=False), False),
        (lambda: Recurrent(both_ways=True), True),
        (lambda: Transformer(9, 8, 2, 8, 1, dropout=0.5), False),
        (lambda: Transformer(9, 8, 2, 8, 1, quirks="d2l"), True),  # it has no causal mask in eval mode
    ],
)
def test_a_future_leak_is_found_in_the_logits_of_any_model(build, leaks):
    words = Vocabulary.of(["abcde"])
    data = pack([Pair.of("a b c", "e d c b"), Pair.of("d", "a")], words, words, 9)
    assert sees_future(build(), data) == leaks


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
    CHECKPOINT.write_bytes(FORMAT_1.read_bytes())
    result = train(*settings, options=options)
    assert (result.code, outputs()) == (2, {CHECKPOINT.name: FORMAT_1.read_bytes()})
    assert message in result.err


@pytest.mark.parametrize(
    "values", [[2.0], [4, 2, 1, 0.01, 0], [5 / n for n in range(1, 201)]], ids=["one", "few", "many"]
)
def test_the_loss_curve(values, snapshot):
    assert to_string(Curve(values)) == snapshot
