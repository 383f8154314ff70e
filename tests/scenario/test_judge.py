import pytest
from scenario_files import SMALL, in_empty_folder, load, run, write  # noqa: F401

from tracer.run.execute import execute
from tracer.scenario.loader import load_scenario

LINEAR = """\
model: {class: torch.nn:Linear, args: {in_features: 2, out_features: 2}, weights: {weight: [[2, 0], [0, 2]], bias: 0}}
inputs:
  input: {values: [[1.0, 2], [3, 4]], axes: [batch, feature]}
"""
WEIGHTS = "encoder.blks.block0.attention.attention:weights"


def verdict(text, expectation, *overrides):
    (result,) = run(f"{text}expect: [{{{expectation}}}]", *overrides).meta["expectations"]
    assert result["en"].startswith("Expected") != result["ok"]
    assert result["zh"] != result["en"]
    return result


@pytest.mark.parametrize(
    ("text", "true", "false", "found"),
    [
        (LINEAR, "shape: [2, 2]", "shape: [2]", "it is (2, 2)"),
        (LINEAR, "dtype: float", "dtype: half", "float32"),
        (LINEAR, "axes: [batch, feature]", "axes: [feature, batch]", "('batch', 'feature')"),
        (LINEAR, "value: [[2, 4], [6, 8]]", "value: [2, 4]", "it is 6 at [1, 0], against 2 (2 of 4 fail)"),
        (LINEAR, "at: batch=1, value: [6, 8]", "at: batch=1, value: [[6, 8], [6, 8]]", "do not fit"),
        (LINEAR, "at: '0=0,1=0', value: 2.1, tolerance: 0.2", "at: '0=0,1=0', value: 2.001", "it is 2"),
        (LINEAR, "equals: {step: ':input', times: 2}", "equals: ':input'", "against 1"),
        (LINEAR, "differs: ':input'", "differs: ':linear'", "the same"),
        (LINEAR, "above: ':input'", "above: 2", "it is 2 at [0, 0]"),
        (LINEAR, "below: 8.5", "below: 8", "it is 8 at [1, 1]"),
        (LINEAR, "rows: differ", "rows: equal", "it is 6 at [1, 0]"),
        (LINEAR, "trend: rising", "trend: falling", "2 of 2 fail"),
        (LINEAR, "measure: mean batch, value: [4, 6]", "measure: mean feature, value: [4, 6]", "it is 3"),
        (LINEAR, "measure: [sum -1, argmax], value: 1", "measure: var, value: 6.667", "it is 5"),
        (LINEAR, "measure: norm, value: 10.954451", "measure: rms, value: 10.954451", "it is 5.47723"),
        (LINEAR, "parameters: '', value: 6", "parameters: '', value: 4", "it is 6"),
        (LINEAR, "result: name, value: s", "result: name, value: t", "it is 's'"),
        (
            LINEAR + "loss: {kind: sum}\n",
            "step: ':weight', grad: true, value: [4, 6]",
            "grad: true, value: 0",
            "it is 1",
        ),
        (SMALL, f"step: '{WEIGHTS}', rows_sum_to: 1", "rows_sum_to: 1", "6 of 6 fail"),
        (SMALL, f"step: '{WEIGHTS}', masked: valid_lens", f"step: '{WEIGHTS}', masked: [2, 3]", "at [0, 0, 0, 2]"),
        (SMALL, "step: encoder:folded_weights, masked: [3, 2]", "step: encoder:folded_weights, masked: [2, 3]", "fail"),
        (SMALL, "step: '*1.attention:weights', masked: causal", "step: '*:weights', masked: causal", f"in {WEIGHTS}"),
        (SMALL, "step: '*.dropout', equals: '*.dropout:input'", "step: '*.ln', equals: '*.ln:input'", "addnorm1.ln"),
        (SMALL, "argument: 'decoder:state[cache]', value: [{}]", "argument: decoder:X, value: null", "a tensor"),
        (
            SMALL,
            "argument: 'decoder:state[position]', after: true, value: 3",
            "argument: 'decoder:state[position]', value: 3",
            "it is 0",
        ),
    ],
    ids=lambda value: "" if "\n" in value else value[:30],
)
def test_each_kind_can_hold_and_fail(text, true, false, found):
    assert verdict(text, true)["ok"]
    result = verdict(text, false)
    assert not result["ok"]
    assert found in result["en"]


@pytest.mark.parametrize(
    ("expectation", "setting", "reason"),
    [
        ("step: ':inptu', shape: [2, 2]", "seed=0", "the nearest is ':input'"),
        ("step: 'x*', above: -inf", "seed=0", "nothing in the trace matches"),
        ("differs: nothing", "seed=0", "no 'nothing'"),
        ("argument: ':mask', value: null", "seed=0", "no ':mask'"),
        ("result: measured.loss, below: 1", "seed=0", "no 'measured.loss'"),
        ("result: name, above: 1", "seed=0", "not a tensor"),
        ("value: 0", "values=summary", "not recorded"),
        ("grad: true, above: -inf", "seed=0", "no gradient"),
        ("at: head=0, above: 0", "seed=0", "no axis 'head'"),
        ("at: batch=5, above: 0", "seed=0", "whose size is 2"),
        ("measure: mean head, above: 0", "seed=0", "no axis 'head'"),
        ("at: batch=0, rows: equal", "seed=0", "only one"),
        ("value: 7", "inputs.input={ones: [0, 2]}", "no elements"),
        ("differs: ':input'", "model.weights.bias=nan", "NaN"),
        ("rows: equal", "model.weights.bias=nan", "nan"),
        ("value: hello", "seed=0", "a tensor"),
        ("measure: max, value: hello", "seed=0", "it is 8"),
        ("result: '', value: 1", "seed=0", "no ''"),
    ],
)
def test_what_cannot_be_judged_is_false(expectation, setting, reason):
    result = verdict(LINEAR, expectation, setting)
    assert not result["ok"]
    assert reason in result["en"]


def test_a_shape_needs_no_value():
    assert verdict(LINEAR, "shape: [2, 2]", "values=summary")["ok"]


def test_notes_are_pinned_to_steps_and_know_whether_they_hold():
    notes = "notes: [{zh: 总}, {step: ':input', en: a, expect: {above: 0}}, "
    notes += "{step: '', en: b, expect: {value: 0}}, {step: x, en: c}]"
    trace = run(LINEAR + notes)
    assert [(note["step"], note["en"], note["holds"]) for note in trace.meta["notes"]] == [
        (None, "总", True),
        (":input", "a", True),
        ("", "b", False),
        (None, "c", False),
    ]
    assert [result["ok"] for result in trace.meta["expectations"]] == [True, False, False]


def test_another_run_is_run_when_an_expectation_needs_it():
    runs = "runs:\n  a: {expect: [{equals: {run: b, times: 0.5}}, {equals: {run: b}}]}\n"
    runs += "  b: {inputs.input: [[2.0, 4], [6, 8]]}"
    (alone,) = load_scenario(write("s.yaml", LINEAR + runs), run="a")
    assert [result["ok"] for result in execute(alone).meta["expectations"]] == [True, False]
