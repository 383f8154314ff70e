"""The lessons that the course leans on, and the cheat sheet."""

from pathlib import Path

from tracer.learn.cheat_sheet import cheat_sheet
from tracer.learn.course import COURSE
from tracer.scenario.shipped import groups


def test_the_list_has_the_steps_in_the_order_of_the_course():
    assert [exercise.lesson for exercise in COURSE] in [group.names for group in groups()]


def test_another_length_raises_under_a_norm_over_positions(cli):
    result = cli("run", "norm-shape", "--run", "positions", "--set", "inputs.tgt=[[1, 2], [1, 2]]")
    assert result.code == 2 and "norm_shape" in result.err


def test_the_cheat_sheet_is_current():
    page = (Path(__file__).parents[2] / "docs" / "cheat-sheet.md").read_text(encoding="utf-8")
    assert page == cheat_sheet("en"), "Run: trace learn shapes > docs/cheat-sheet.md"


def test_the_cheat_sheet_in_chinese(cli):
    assert "| `scores = Q @ K_T` | (batch 2, head 3, query 5, head_dim 4)" in cli("learn", "shapes", "--lang", "zh").out
