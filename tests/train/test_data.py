import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tracer import BadInput, limits
from tracer.run.vocabulary import Vocabulary, join_tokens, tokenise
from tracer.train import grammar
from tracer.train.data import Pair, batches, hold_out, pack, read_pairs

CLEAN = "A cat!\tUn chat !\nThe water.\tL'eau.\n"
PAIRS = [(("a", "cat", "!"), ("un", "chat", "!")), (("the", "water", "."), ("l'eau", "."))]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\tCC-BY 2.0 #12\n\n\t\n"),
        CLEAN.replace(" !", "\u202f!").replace("'", "’").replace("n c", "n\xa0c"),
        '"A cat!"\t"Un chat !"\n"The water."\t"L\'eau."',
    ],
)
def test_pairs_read_the_same_however_they_were_saved(tmp_path, text):
    (tmp_path / "p.txt").write_bytes(text.encode())
    assert read_pairs(tmp_path / "p.txt") == PAIRS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN.encode() + b"\nno tab here\n", r"p.txt:4: this line has no tab"),
        (CLEAN.encode() + b"alone\t \n", r"p.txt:3: this line has no translation"),
        (b"\tseul\n", r"p.txt:1: this line has no sentence"),
        (CLEAN.encode() + "a\té\n".encode("latin-1"), r"p.txt:3: this line is not UTF-8"),
        (CLEAN.encode("utf-16"), r"p.txt:1: this line is not UTF-8"),
        (CLEAN.encode("utf-16-le"), r"p.txt:1: this line is not UTF-8"),
        (b'"a\tcat"\tun chat\n', r"p.txt:1: a quoted sentence has a tab"),
        (b"\n\n", "holds no sentences"),
        (CLEAN.encode() * 9, "larger than the limit"),
    ],
)
def test_an_unreadable_line_is_named_by_its_number(tmp_path, monkeypatch, data, message):
    monkeypatch.setattr(limits, "PAIRS_BYTES", 200)
    (tmp_path / "p.txt").write_bytes(data)
    with pytest.raises(BadInput, match=message):
        read_pairs(tmp_path / "p.txt")


def test_chinese_is_split_by_character_and_joined_without_spaces():
    tokens = tokenise("Tom有两只猫，对吗？")
    assert tokens == ["tom", "有", "两", "只", "猫", "，", "对", "吗", "？"]
    assert join_tokens(tokens) == "tom有两只猫，对吗？"


@given(st.text("ab É'’-.,!猫。 \xa0", max_size=20))
def test_a_sentence_that_we_print_reads_back_as_the_same_tokens(text):
    assert tokenise(join_tokens(tokenise(text))) == tokenise(text)


@given(st.lists(st.tuples(*[st.sampled_from("abcdef")] * 2), min_size=1), st.floats(0, 0.99), st.integers(0, 9))
def test_no_held_out_sentence_is_trained_on(sentences, share, seed):
    pairs = [Pair.of(*pair) for pair in sentences]
    kept, held = hold_out(pairs, share, seed)
    assert kept
    assert sorted(kept + held) == sorted(pairs)
    assert not {pair.source for pair in kept} & {pair.source for pair in held}


def test_batches_feed_the_labels_one_place_late_and_drop_idle_padding():
    words = Vocabulary.of([["a", "a", "b"]], min_count=2)
    data = pack([Pair.of("a b", "a"), Pair.of("a", "a a a a a")], words, words, max_length=4)
    first, second = ([tensor.tolist() for tensor in batch] for batch in batches(data, 1, torch.device("cpu")))
    assert first == [[[4, 0, 3]], [3], [[2, 4]], [[4, 3]]]
    assert second == [[[4, 3]], [2], [[2, 4, 4, 4]], [[4, 4, 4, 4]]]


def test_the_grammar_puts_colours_after_the_noun_and_makes_them_agree():
    pairs = [(english, french) for english, french in grammar.sentence_pairs(0) if "the big white cow" in english]
    assert pairs
    assert all("la grande vache blanche" in french for _, french in pairs)
