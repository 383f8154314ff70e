"""Gradients that survive one update into the next. To accumulate them between two updates is right."""

from collections.abc import Iterator

from .finding import Finding
from .run import Run, mistake, verdict

_CODE = "stale-gradients"


def in_run(run: Run) -> Iterator[Finding]:
    weights = run.loop.weights
    if stale := [each for each in weights if each.stale]:
        yield mistake(_CODE, "stale", stale[0].gradient, count=len(stale), norm=stale[0].stale)
    elif any(each.was_cleared for each in weights):
        yield verdict(_CODE, "passed", "cleared")
    elif run.of_kind("step"):
        yield verdict(_CODE, "not-checked", "one-update")
