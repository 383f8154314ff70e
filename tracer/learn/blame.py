"""The diff's first difference, in words for a student: theirs is "your code", and the formula is not up for choice."""

import re
from collections.abc import Iterator

import numpy as np

from ..core.step import shape_text
from ..core.trace import Trace
from ..core.values import Array
from ..mistakes.cause import Cause
from ..text import LANGUAGES, both, catalogue, say
from .solution import Solution
from .verdict import Verdict, Words

_GAP_IN_CHINESE = re.compile("(?<=[\u3000-\u9fff\uff00-\uffef]) (?=[\u3000-\u9fff\uff00-\uffef])")


def blame(solution: Solution, first: Cause, run: Trace) -> Verdict:
    """`first.a` is a step of `run`, the solution's trace."""
    step = first.a.origin
    if first.code == "weights":  # the two were to have the same, so the copy went wrong
        return Verdict.of("unchecked.layout")
    if first.code == "dropout" and run.calls[0].training:
        return Verdict.of("wrong.fixed-rate", solution.lines_to(step))
    words: list[Words] = [{lang: part(first, lang) for lang in LANGUAGES} for part in (_title, _evidence, _hint)]
    title, message, hint = words
    if first.reason == "position" and solution.exercise.name == "positions":
        given = next(each for each in run.steps if each.role == "input")
        message = _table_fault(run.output.detach().numpy()[-1] - np.asarray(given.value)[-1]) or message
        hint = both("learn.table.hint")
    name = f"{step.name.lstrip(':')}  {shape_text(step)}"
    return Verdict("wrong", title, message, hint, first.code, solution.lines_to(step), name)


def _own(first: Cause, lang: str, part: str) -> str | None:
    """The course's wording for this evidence, which may depend on the side that it is about."""
    entries = catalogue(lang, "learn")["reason"]
    found = (entries.get(key, {}).get(part) for key in (f"{first.reason}-{first.facts.get('this')}", first.reason))
    return next((str(words).format(**first.facts) for words in found if words), None)


def _title(first: Cause, lang: str) -> str:
    return _own(first, lang, "title") or (first.title(lang) if first.code else say(lang, "learn.unnamed"))


def _hint(first: Cause, lang: str) -> str:
    return _own(first, lang, "hint") or first.hint(lang) or say(lang, "learn.reread")


def _evidence(first: Cause, lang: str) -> str:
    words = _own(first, lang, "message") or first.evidence(lang)
    words = re.sub(r"(?<![\w:.#])[AB](?![\w#]|:\S)", lambda found: say(lang, f"learn.side.{found[0]}"), words)
    words = re.sub(r"(^|\. )(your code|the reference)", lambda found: found[1] + found[2].capitalize(), words)
    return _GAP_IN_CHINESE.sub("", words)


def _tables(length: int, width: int) -> Iterator[tuple[str, Array]]:
    """The right table, then the usual wrong ones."""
    position, feature = np.ogrid[:length, :width]
    pair = feature // 2

    def table(at: Array, exponent: Array, is_sine: Array) -> Array:
        angles = at / 10000.0 ** (exponent / width)
        return np.where(is_sine, np.sin(angles), np.cos(angles))

    is_even = feature % 2 == 0
    yield "right", table(position, 2 * pair, is_even)
    yield "swapped", table(position, 2 * pair, ~is_even)
    yield "halves", table(position, 2 * (feature % (width // 2)), feature < width // 2)
    yield "from-one", table(position + 1, 2 * pair, is_even)
    for exponent in (pair, feature, 2 * feature, 4 * pair):
        yield "exponent", table(position, exponent, is_even)


def _table_fault(added: Array) -> Words | None:
    """A wrong position table is made in __init__, where no trace sees it. So this reads its numbers."""
    (_, right), *wrong = _tables(*added.shape)
    cells = np.argwhere(~np.isclose(added, right, atol=1e-3))
    if not len(cells):
        return None
    position, feature = cells[0]
    numbers = {"found": added[position, feature], "wanted": right[position, feature]}
    words = both("learn.table.cell", position=position, feature=feature, **numbers)
    if kind := next((kind for kind, table in wrong if np.allclose(added[:, 2:], table[:, 2:], atol=2e-3)), None):
        return {lang: say(lang, f"learn.table.{kind}", cell=cell) for lang, cell in words.items()}
    return words
