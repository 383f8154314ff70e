"""Gradients that survive one update into the next. To accumulate them between two updates is right."""

from collections.abc import Iterator
from dataclasses import replace

from .finding import Finding
from .run import Run, mistake, verdict

_CODE = "stale-gradients"


def in_run(run: Run) -> Iterator[Finding]:
    weights = run.loop.weights
    if stale := [each for each in weights if each.stale]:
        worst = max(stale, key=lambda each: len(each.stale))
        found = mistake(_CODE, "stale", worst.gradient, count=len(stale), norm=worst.stale[0])
        is_one_off = len(worst.stale) == 1 and worst.was_cleared  # as when a trial step comes before the loop
        yield replace(found, level="remark") if is_one_off else found
    elif any(each.was_cleared for each in weights):
        yield verdict(_CODE, "passed", "cleared")
    elif run.of_kind("step"):
        yield verdict(_CODE, "not-checked", "one-update")
