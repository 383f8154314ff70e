"""The rules are found by their files, and their order has no say."""

import random
import sys

import numpy as np
import pytest
import torch
import variants
from variants import Way

import tracer
from tracer.compare.runs import Runs
from tracer.compare.search import search
from tracer.mistakes import diff as driver
from tracer.mistakes.finding import Finding

NEW_RULE = """
from tracer.mistakes.cause import Cause, Stage

def against(comparison):
    for at in comparison.divergences():
        if at.this.step.op == "tanh":
            yield Cause(at.between(*at.steps, "results"), "input", Stage.STEP)
"""


@pytest.mark.parametrize(
    ("ours", "theirs", "code"),
    [
        ("mask-inverted", None, "mask-inverted"),
        ("mask-zero", None, "mask-ineffective"),
        ("no-scale", "no-padding", "scale"),
        ("softmax-queries", "no-padding", "padding-leak"),
        ("row-masked", "no-causal", "non-finite"),
    ],
)
def test_the_earliest_stage_wins_in_any_order_of_the_rules(monkeypatch, ours, theirs, code):
    a, b = (variants.traces(Way(bug=bug))[0] for bug in (ours, theirs))
    comparison, rules = search(Runs(a, b, None, None)), list(driver.rules())
    with np.errstate(all="ignore"):
        assert len({cause.code for rule in rules for cause in rule(comparison)} - {None}) > 1
    monkeypatch.setattr(driver, "search", lambda runs: comparison)
    monkeypatch.setattr(driver, "rules", lambda: rules)
    found = set()
    for seed in range(4):
        rules.reverse() if seed % 2 else random.Random(seed).shuffle(rules)
        first = tracer.diff(a, b).first
        found.add((first.code, first.a, first.b, first.evidence()))
    assert len(found) == 1 and first.code == code


def test_a_new_mistake_is_one_file(monkeypatch, tmp_path):
    (tmp_path / "new_rule.py").write_text(NEW_RULE)
    package = sys.modules[sys.modules[driver.rules()[0].__module__].__package__]
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
    monkeypatch.setattr(driver, "rules", driver.rules.__wrapped__)
    x = torch.randn(2, 3)
    first = tracer.diff(tracer.trace(torch.nn.ReLU(), x), tracer.trace(torch.nn.Tanh(), x)).first
    assert isinstance(first, Finding) and (first.code, first.step.op, first.reference.op) == (
        "input",
        "relu",
        "tanh",
    )
