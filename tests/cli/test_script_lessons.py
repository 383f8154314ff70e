"""The lessons that are scripts: each holds one mistake, which `check` names and the lesson's own words do not."""

import json
from pathlib import Path

import pytest

from tracer.scenario.shipped import shipped_scripts, task_of

# The code of the mistake, the wrong text, and the mended text.
MENDS = {
    "find-the-bug-5": ("stale-gradients", "    loss.backward()", "    optimizer.zero_grad()\n    loss.backward()"),
    "find-the-bug-6": ("loss-input", ".softmax(-1)", ""),
    "find-the-bug-7": ("cache", "[:length, :end]", "[start:end, :end]"),
}


def codes(result):
    reports = json.loads(result.out)
    return {
        each["code"] for report in (reports if isinstance(reports, list) else [reports]) for each in report["findings"]
    }


@pytest.mark.parametrize("name", shipped_scripts())
def test_check_names_the_mistake_and_passes_the_mended_copy(cli, name):
    code, wrong, mended = MENDS[name]
    found = cli("check", name, "--format", "json")
    assert found.code == 1 and codes(found) == {code}
    assert cli("new", "mine", "--from", name).code == 0
    mine = Path("mine.py")
    mine.write_text(mine.read_text(encoding="utf-8").replace(wrong, mended), encoding="utf-8")
    assert cli("check", "mine.py").code == 0


def test_run_saves_the_moments_and_sets_the_task(cli):
    result = cli("run", "find-the-bug-5", "--lang", "zh")
    assert result.code == 0 and Path("outputs/find-the-bug-5.step2.trace").exists()
    assert task_of(shipped_scripts()["find-the-bug-5"], "zh").splitlines()[0] in result.err
    assert "trace run find-the-bug-5" in cli("report", "find-the-bug-5").err
