"""How many planted mistakes `trace diff` finds, locates and names. It prints the table in docs/diff.md.

Run it from the repository's root. Each miss is listed on standard error.
"""

import random
import sys
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import torch

import tracer

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import variants
from zoo import catalogue

CORRECT_MIXTURES = 100


def judged(label, wrong, right, code, is_at) -> Counter:
    """A mistake counts only if both orders of the arguments get it."""
    firsts = tracer.diff(wrong, right).first, tracer.diff(right, wrong).first
    found = all(firsts)
    located = found and is_at(firsts[0].a) and is_at(firsts[1].b)
    named = found and all(first.code == code for first in firsts)
    if not (located and named):
        print(label, *(first and (first.code, first.a.name, first.b.name) for first in firsts), file=sys.stderr)
    return Counter(planted=1, found=found, located=located, named=named)


def alarmed(label, a, b) -> Counter:
    same = tracer.diff(a, b).same and tracer.diff(b, a).same
    if not same:
        print(label, "false alarm", file=sys.stderr)
    return Counter(correct=1, alarms=not same)


def against_references(way) -> Counter:
    counts = Counter()
    for reference in variants.REFERENCES:
        counts += alarmed((way, reference), *variants.traces(way, reference, layers=2))
        for bug in variants.bugs_of(way):
            pair = variants.traces(way._replace(bug=bug), reference, layers=2)
            counts += judged((way, reference, bug), *pair, variants.CODES[bug], partial(variants.is_at, bug=bug))
    return counts


def mixtures() -> Counter:
    draw, counts = random.Random(0), Counter()
    for seed in range(CORRECT_MIXTURES):
        way = variants.Way(**{name: draw.choice(choices) for name, choices in variants.CHOICES.items()})
        sizes = draw.choice([(3, 7, 5), (4, 4, 4)])
        counts += alarmed(way, *variants.traces(way, draw.choice(list(variants.REFERENCES)), 2, sizes, seed))
    return counts


def against_itself() -> Counter:
    counts = Counter()
    for name, style in catalogue.EVERY.items():
        right = tracer.trace(style.build(), **style.inputs())
        counts += alarmed(name, tracer.trace(style.build(), **style.inputs()), right)
        for bug in style.bugs:
            if catalogue.CODES[bug] != "no-gradient":  # it leaves the forward pass as it is
                wrong, lines = tracer.trace(style.build(bug), **style.inputs()), style.lines(bug)
                is_at = partial(lambda lines, step: bool(step.source and step.source.line in lines), lines)
                counts += judged((name, bug), wrong, right, catalogue.CODES[bug], is_at)
    return counts


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    rows = {name: partial(against_references, way) for name, way in variants.WAYS.items()}
    rows |= {"random mixtures of styles": mixtures, "the zoo, each against its correct self": against_itself}
    print("| model | planted | found | located | named | false alarms |\n|---|---|---|---|---|---|")
    for name, measure in rows.items():
        counts = measure()
        cells = [counts[key] if counts["planted"] else "" for key in ("planted", "found", "located", "named")]
        print(f"| {name} | {' | '.join(map(str, cells))} | {counts['alarms']} of {counts['correct']} |", flush=True)


if __name__ == "__main__":
    main()
