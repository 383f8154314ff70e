import pytest
from zoo.catalogue import EVERY
from zoo.conditions import CONDITIONS, marks, report_on

# benchmarks/check_accuracy.py tries each case under every condition. Here the conditions take turns.
TURNS = [name for name in CONDITIONS if name not in ("no `check` section", "batch, heads and length all 4", "bfloat16")]
PLANTED = [(name, bug) for name, style in EVERY.items() for bug in style.bugs]
PLANTED = sorted(PLANTED, key=lambda case: case[1])[::2]  # each mistake in half the styles


@pytest.mark.parametrize(("name", "bug"), PLANTED)
def test_a_planted_mistake_is_the_one_finding_with_its_line_and_code(name, bug):
    report = report_on(EVERY[name], bug, TURNS[PLANTED.index((name, bug)) % len(TURNS)], layers=1)
    assert marks(EVERY[name], bug, report) == (True, True, True, True)
    assert all(entry.evidence(lang) for entry in report.entries for lang in ("en", "zh"))
    assert all(entry["en"] != entry["zh"] for entry in report.for_trace())


@pytest.mark.parametrize("condition", ["no `check` section", "batch, heads and length all 4"])
@pytest.mark.parametrize("name", EVERY)
def test_a_correct_model_is_not_accused(name, condition):
    report = report_on(EVERY[name], None, condition, layers=1)
    assert report.findings + report.remarks == []
    assert {"scale", "softmax-axis", "heads-scrambled", "batch-leak"} <= {each.code for each in report.passed}


@pytest.mark.parametrize(
    ("name", "bug", "condition"),
    [
        ("book", "lengths-tiled", "no `check` section"),
        ("einsum", "mask-inverted", "no `check` section"),
        ("alibi", "mask-inverted", "no `check` section"),
        ("lone", "merge-scrambled", "batch, heads and length all 4"),
        ("einsum", "merge-scrambled", "batch, heads and length all 4"),
        ("tutorial", "batch-first", "batch, heads and length all 4"),
        ("alibi", "norm-across", "as declared"),
        ("layers", "mask-added", "as declared"),
        ("nano", "norm-unbiased", "bfloat16"),
        ("llama", "width-scale", "bfloat16"),
    ],
)
def test_hard_cases_in_two_layers(name, bug, condition):
    assert marks(EVERY[name], bug, report_on(EVERY[name], bug, condition)) == (True, True, True, True)


def test_a_missing_mask_is_no_finding_unless_something_says_what_to_hide():
    report = report_on(EVERY["annotated"], "no-causal", "no `check` section", layers=1)
    assert report.findings == []
    assert "causal: tgt" in report.not_checked[0].evidence("en")
