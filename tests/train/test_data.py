import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tracer import BadInput, limits
from tracer.run.vocabulary import Vocabulary, join_tokens, tokenise
from tracer.train import grammar
from tracer.train.data import Pair, batches, hold_out, pack
from tracer.train.pair_files import read_pairs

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


@pytest.mark.parametrize(
    "names", [("en", "fr"), ("English", "French"), ("src_text", "Target"), ("英文", "法语"), (0, 1)]
)
@pytest.mark.parametrize("options", [{}, {"index": False}, {"header": False}, {"index_label": "id"}, {"quoting": 1}])
def test_pairs_as_pandas_writes_them(tmp_path, names, options):
    table = pd.DataFrame([line.split("\t") for line in CLEAN.splitlines()], columns=names, index=[3, 8])
    table.to_csv(tmp_path / "p.txt", sep="\t", **options)
    assert read_pairs(tmp_path / "p.txt") == PAIRS
    assert read_pairs(tmp_path / "p.txt", first=1) == PAIRS[:1]


@pytest.mark.parametrize(
    "text",
    [
        "\tUnnamed: 0\tfoo\tbar\n1\t7\tA cat!\tUn chat !\n0\t2\tThe water.\tL'eau.\n",  # saved twice, and shuffled
        "1276\tA cat!\t1115\tUn chat !\n1270\tThe water.\t9\tL'eau.\n",  # from tatoeba.org
        "key\ten\tfr\tnote\ns1\tA cat!\tUn chat !\t\ns2\tThe water.\tL'eau.\tok\n",
        "en\tfr\nA cat!\tUn chat !\nen\tfr\nThe water.\tL'eau.\n",  # two files, joined
        "source\ten\tfr\nweb\tA cat!\tUn chat !\nbook\tThe water.\tL'eau.\n",
        "Sentence\tTranslation\n" + CLEAN,
        "1.\tA cat!\tUn chat !\n2.\tThe water.\tL'eau.\n",
    ],
)
def test_numbers_and_headers_are_not_trained_on(tmp_path, text):
    (tmp_path / "p.txt").write_text(text)
    assert read_pairs(tmp_path / "p.txt") == PAIRS


@pytest.mark.parametrize(
    "text", ["0\tzero\n1\tone\n", "ten\t10\tx\nsix\t6\tx\n", "Hi\tSalut\nCat\tChat\n", "1984\t1984\tx\nGo.\tVa !\tx\n"]
)
def test_numbers_and_single_words_can_be_sentences(tmp_path, text):
    (tmp_path / "p.txt").write_text(text)
    assert read_pairs(tmp_path / "p.txt") == [Pair.of(*line.split("\t")[:2]) for line in text.splitlines()]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("English\tAnglais\nCat\tChat\n", ":1: .*header or a pair"),
        ("English\tKlingon\nCat\tvIghro\n", ":1: .*header or a pair"),
        ("\nmine\tyours\n" + CLEAN * 5, ":2: .*header or a pair"),
        ("12\ttwelve\tdouze\n3\tthree\ttrois\n", ":1: .*row numbers or sentences"),
        ("1\tone\tCC-BY\n2\ttwo\tCC-BY\n3\tthree\tCC-BY\n", ":1: .*row numbers or sentences"),
        ("0\ta\tb\n1\tc\td\n2\tg\th\ne\tf\n", ":4: .*no row number"),
        ("Go.\tVa !\n1\ta\tb\n2\tc\td\n", ":1: .*no row number"),
        ("en\tfr\n1\ta\tb\n2\tc\td\n", ":1: .*too few names"),  # as R writes it
        ("target\tsource\n" + CLEAN, ":1: .*translation before"),
        ("\ten\n0\tA cat!\n", ":2: this line has no translation"),
        ("en\tfr\n", "holds no sentences"),
    ],
)
def test_an_ambiguous_file_stops_at_its_line(tmp_path, text, message):
    (tmp_path / "p.txt").write_text(text)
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
