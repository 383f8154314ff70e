"""Reading a file of sentence pairs, and telling its sentences from its header and row numbers."""

import re
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import NamedTuple

from .. import limits
from ..errors import BadInput
from ..files import read_within
from ..run.vocabulary import tokenise
from .data import Pair

_SAMPLE = 100  # the columns are chosen from this many lines
_TAB_IN_QUOTES = re.compile(r'(^|\t)"[^"\t]*\t[^"]+"(\t|$)')  # as a spreadsheet writes such a cell
_NUMBER = re.compile(r"\d+(\.0?)?")
_PUNCTUATED = re.compile(r"[^\w\s)）]$")
# What a header may call a column of sentences. The words of one entry mean the same.
_MEANINGS = (
    "source src input original 原文 源语言 源句",
    "target tgt trg output translation reference 译文 翻译 目标语言",
    "english eng en anglais englisch inglés 英语 英文",
    "french fra fre fr français francais 法语 法文",
    "chinese mandarin cmn zho zh cn 中文 汉语",
    "german deu ger de deutsch 德语",
    "spanish spa es español 西班牙语",
    "japanese jpn ja jp 日本語 日语",
    "russian rus ru русский 俄语",
    "italian ita italiano",
    "portuguese por pt português",
    "korean kor ko 한국어 韩语",
)
_MEANING = {word: words.split()[0] for words in _MEANINGS for word in words.split()}
_FILLERS = {"text", "sentence", "sentences", "word", "words", "simplified", "traditional"}


class _Row(NamedTuple):
    place: str  # the file and the line, as a message names them
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def is_number(self, column: int) -> bool:
        return bool(_NUMBER.fullmatch(self.cell(column)))

    def blame(self, message: str) -> BadInput:
        return BadInput(f"{self.place}: {message}")


def read_pairs(path: Path, first: int | None = None) -> list[Pair]:
    """Return the pairs in a file's two columns of sentences, or only the `first` few."""
    rows = _rows(path)
    sample = list(islice(rows, _SAMPLE))
    pairs: list[Pair] = []
    if sample:
        header, (source, target) = _layout(sample)
        numbered = source > 0 and not header
        for row in islice((row for row in chain(sample, rows) if row.cells != header), first):
            if numbered and not row.is_number(0):
                raise row.blame("this line has no row number, but the others have. Add one, or remove them all.")
            pairs.append(_pair(row, source, target))
    if not pairs:
        raise BadInput(f"{path}: it holds no sentences. Each line needs a sentence, a tab and its translation.")
    return pairs


def _rows(path: Path) -> Iterator[_Row]:
    """Yield the lines that are not blank, split at their tabs."""
    for number, raw in enumerate(read_within(path, str(path), limits.PAIRS_BYTES, "Use a part of it.").splitlines(), 1):
        line = raw.decode("utf-8-sig", errors="surrogateescape")
        row = _Row(f"{path}:{number}", [_unquoted(cell) for cell in line.split("\t")])
        if re.search("[\0\udc80-\udcff]", line):
            raise row.blame("this line is not UTF-8 text. Save the file as UTF-8.")
        if _TAB_IN_QUOTES.search(line):
            raise row.blame("a quoted sentence has a tab inside it, so its end is not clear. Put a space there.")
        if any(map(tokenise, row.cells)):
            yield row


def _unquoted(cell: str) -> str:
    """Return a cell without the quotes that a spreadsheet puts around it and doubles inside it."""
    cell = cell.strip()
    inner = cell[1:-1]
    wrapped = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in inner.replace('""', "")
    return inner.replace('""', '"') if wrapped else cell


def _pair(row: _Row, source: int, target: int) -> Pair:
    pair = Pair.of(row.cell(source), row.cell(target))
    if len(row.cells) == 1:
        raise row.blame(
            "this line has no tab. Put a tab, not a comma or spaces, between the sentence and its translation."
        )
    if not (pair.source and pair.target):
        what, column = ("translation", target) if pair.source else ("sentence", source)
        raise row.blame(f"this line has no {what} in column {column + 1}. Fill it in, or remove the line.")
    return pair


def _layout(rows: list[_Row]) -> tuple[list[str] | None, list[int]]:
    """Return the header, if there is one, and the columns of the sentence and of its translation."""
    top, body = rows[0], rows[1:] or rows
    width = max(len(row.cells) for row in rows)
    numbers = [column for column in range(width) if 2 * sum(row.is_number(column) for row in body) > len(body)]
    texts = [column for column in range(width + 2) if column not in numbers][:2]
    if named := _named_columns(top, texts):
        if named[0] in numbers and len(top.cells) < width:
            raise top.blame("this header has too few names. Give each column one, such as `id` for row numbers.")
        return top.cells, named
    if not numbers and top.cells == [str(column) for column in range(width)]:  # pandas, without names
        return top.cells, texts
    if 0 in numbers and (not top.cell(0) or any(row.cell(texts[1]) for row in body)):
        if not top.is_number(0):
            is_header = not top.cell(0) or (top.cell(texts[1]) and not _PUNCTUATED.search(top.cell(texts[0])))
            return top.cells if is_header else None, texts
        counts = all(a < b for a, b in pairwise(float(row.cell(0)) for row in rows if row.is_number(0)))
        is_note = len(rows) > 2 and len({row.cell(texts[1]) for row in rows}) == 1
        if texts != [1, 3] and (is_note or not counts):  # tatoeba.org gives each sentence a number, in any order
            raise top.blame(
                f"the first column ({top.cell(0)}, …) may hold row numbers or sentences. Keep only the two columns "
                "to train on, or add a header that calls them `source` and `target`."
            )
        return None, texts
    _pair(top, 0, 1)  # a missing tab or cell is the likelier fault
    if any(map(_meaning, top.cells[:2])) or _stands_out(top, rows[1:]):
        raise top.blame(
            f"{top.cell(0)!r} and {top.cell(1)!r} may be a header or a pair. Remove this line if it is a header. "
            "If it is a pair, add a header that calls the columns `source` and `target`."
        )
    return None, [0, 1]


def _named_columns(top: _Row, texts: list[int]) -> list[int] | None:
    """Return the two columns that the first line names, if it is surely a header. `English, Anglais` is a pair."""
    meanings = {column: meaning for column, cell in enumerate(top.cells) if (meaning := _meaning(cell))}
    roles = [column for column in meanings if meanings[column] in ("source", "target")]
    languages = [column for column in meanings if column not in roles]
    for columns in (languages[:2], roles[:2], texts):
        found = [meanings.get(column) for column in columns]
        if found == ["target", "source"]:
            raise top.blame("this header puts the translation before the sentence. Swap the columns or their names.")
        if len(set(found) - {None}) == 2:
            return columns
    return None


def _meaning(cell: str) -> str | None:
    """Return the language or the role that a column's name gives, as `src_text` and `Chinese (zh)` do."""
    words = re.findall(r"[^\W\d_]+", cell.lower())
    meanings = [_MEANING.get(word) for word in words if word not in _FILLERS] or ["source"]
    return meanings[0] if words and all(meanings) and not _PUNCTUATED.search(cell) else None


def _stands_out(top: _Row, body: list[_Row]) -> bool:
    """Tell whether the first line is a few bare words, although nearly all others end in punctuation."""
    bare = [not any(map(_PUNCTUATED.search, row.cells[:2])) for row in (top, *body)]
    return bare[0] and sum(bare) <= len(bare) / 10 and all(len(cell.split()) <= 3 for cell in top.cells[:2])
