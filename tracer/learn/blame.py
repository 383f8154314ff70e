"""The diff's finding, in words for a student: run A is "your code", and the formula is not up for choice."""

import re

import numpy as np

from ..core.step import shape_text
from ..core.trace import Trace
from ..mistakes.cause import Cause
from ..mistakes.finding import Finding, Phrase
from ..mistakes.position import table_fault
from ..text import catalogue, say
from .result import Result, Written
from .solution import Solution

_GAP_IN_CHINESE = re.compile("(?<=[\u3000-\u9fff\uff00-\uffef]) (?=[\u3000-\u9fff\uff00-\uffef])")


def blame(solution: Solution, first: Cause, run: Trace) -> Result:
    """Return the result for the first difference between `run`, the solution's trace, and the reference's."""
    step = first.a.origin
    lines = solution.lines_to(step)
    if first.code == "weights":  # the two were to have the same, so the copy went wrong
        return Result.of("unchecked.layout")
    if first.code == "dropout" and run.calls[0].training:
        return Result.of("wrong.fixed-rate", lines)
    words: dict[str, Phrase] = {
        "title": Written(first.title) if first.code else Phrase("learn.unnamed"),
        "message": Written(first.evidence),
        "hint": Written(first.hint) if first.hint() else Phrase("learn.reread"),
    }
    for key in (first.reason, f"{first.reason}-{first.facts.get('this')}"):  # the course may have words of its own
        for part in catalogue("en", "learn")["reason"].get(key, ()):
            words[part] = Phrase(f"learn.reason.{key}.{part}", **first.facts)
    if first.reason == "position" and solution.exercise.name == "positions":
        given = next(each for each in run.steps if each.role == "input")
        added = run.output.numpy()[-1] - np.asarray(given.value)[-1]
        words |= {"message": table_fault(added) or words["message"], "hint": Phrase("learn.table.hint")}
    evidence = Written(lambda lang: _with_sides_named(words["message"].text(lang), lang))
    finding = Finding(first.code, evidence, mend=words["hint"], heading=words["title"], lines=lines)
    return Result("wrong", finding, f"{step.name.lstrip(':')}  {shape_text(step)}")


def _with_sides_named(words: str, lang: str) -> str:
    words = re.sub(r"(?<![\w:.#])[AB](?![\w#]|:\S)", lambda found: say(lang, f"learn.side.{found[0]}"), words)
    words = re.sub(r"(^|\. )(your code|the reference)", lambda found: found[1] + found[2].capitalize(), words)
    return _GAP_IN_CHINESE.sub("", words)
