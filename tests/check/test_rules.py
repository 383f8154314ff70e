"""The rules are found by their files, and none depends on another having run."""

import random

import pytest
from zoo.catalogue import EVERY

from tracer.checking import Assumptions, examine
from tracer.experiment import Experiment
from tracer.mistakes.rules import rules
from tracer.text import LANGUAGES, catalogue


def rows(name, bug, codes):
    style = EVERY[name]
    report = examine(Experiment(style.build(bug, layers=1), style.inputs()), Assumptions(**style.assumptions), codes)
    return [(each.level, each.code, each.message, [step.name for step in each.repeats]) for each in report.entries]


@pytest.mark.parametrize(("name", "bug"), [("einsum", "mask-inverted"), ("einsum", "merge-scrambled")])
def test_shuffling_the_rules_changes_nothing(name, bug):
    codes = random.Random(bug).sample(list(rules()), len(rules()))
    assert rows(name, bug, codes) == rows(name, bug, codes[::-1]) != []


def test_a_caller_may_ask_for_some_codes():
    assert [row[:2] for row in rows("nano", "no-causal", ["dropout", "future-leak"])] == [
        ("finding", "future-leak"),
        ("passed", "dropout"),
    ]


@pytest.mark.parametrize("lang", LANGUAGES)
def test_each_rule_has_its_words(lang):
    assert rules().keys() - catalogue(lang, "mistakes").keys() == {"attention"}  # which only says "not checked"
