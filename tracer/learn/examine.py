"""The check of one exercise. The results decide whether a solution is right; the diff says where and why it is not."""

from itertools import groupby
from pathlib import Path

import torch
from torch import Tensor, nn

from ..analysis.diff import diff
from ..api import trace
from ..core.step import Source
from . import reference
from .blame import blame
from .course import COURSE, Exercise
from .reference import Reference
from .solution import Solution
from .training import check_dropout, check_gradients
from .trials import SIZES, Inputs, Sizes, agree, inputs_for, settings_for
from .verdict import Stop, Verdict
from .weights import freeze_tables, randomise, share_weights

_EVAL_RATE = 0.3  # of dropout, which eval mode must turn off
_TRAIN_RATE = 1e-9  # so small that train mode drops nothing, while the trace shows where it would


def examine(exercise: Exercise, path: Path) -> Verdict:
    """Runs the student's code in this process."""
    verdict = _verdict_on(exercise, path)
    # Where it shows inside an earlier step that is right, the fault is in the line that calls that step.
    earlier = {str(path.resolve().with_name(each.file)): each for each in COURSE[: exercise.number - 1]}
    for file, lines in groupby(verdict.lines, lambda line: line.file):
        outside = verdict.blamed + len(list(lines))
        if outside == len(verdict.lines) or file not in earlier:
            break
        if _verdict_on(earlier[file], Path(file)).status != "passed":
            break
        verdict.blamed = outside
    return verdict


def _verdict_on(exercise: Exercise, path: Path) -> Verdict:
    solution = None
    try:
        solution = Solution(exercise, path)
        torch.manual_seed(0)
        count = sum(_check_results(solution, sizes) for sizes in SIZES)
        _check_training(solution)
    except Stop as stop:
        stop.verdict.call = solution.call_text if solution and stop.verdict.status != "unfinished" else ""
        return stop.verdict
    return Verdict.of("passed.all", count=count)


def _check_results(solution: Solution, sizes: Sizes) -> int:
    """In eval mode. Gives the number of inputs."""
    trials = list(inputs_for(solution.exercise, sizes))
    model, wanted = _pair(solution, sizes, _EVAL_RATE, trials[0])
    for inputs in trials:
        _compare(solution, model, wanted, inputs)
    return len(trials)


def _check_training(solution: Solution) -> None:
    sizes = SIZES[0]._replace(num_layers=1)
    trials = list(inputs_for(solution.exercise, sizes))[:2]
    model, wanted = _pair(solution, sizes, _TRAIN_RATE, trials[0])
    check_gradients(solution, model, wanted, trials[-1])
    if check_dropout(solution, model.train(), wanted, trials[-1], _TRAIN_RATE):
        for inputs in trials:
            _compare(solution, model, wanted, inputs)


def _built(solution: Solution, sizes: Sizes, rate: float, inputs: Inputs, vectors: bool) -> tuple[nn.Module, Reference]:
    settings = settings_for(solution.exercise, sizes, rate)
    model = solution.build(settings)
    model.eval()
    solution.call(model, inputs)  # lazy layers get their weights only now
    freeze_tables(model)
    randomise(model, sizes.num_hiddens, vectors)
    return model, getattr(reference, solution.exercise.class_name)(**settings).eval()


def _pair(solution: Solution, sizes: Sizes, rate: float, inputs: Inputs) -> tuple[nn.Module, Reference]:
    """The solution and the reference, with the same weights."""
    model, wanted = _built(solution, sizes, rate, inputs, vectors=True)
    try:
        share_weights(solution, model, wanted, inputs)
    except Stop as stop:
        if stop.verdict.code == "norm":  # norms as they are built need no copying, so the diff can find the line
            model, wanted = _built(solution, sizes, rate, inputs, vectors=False)
            share_weights(solution, model, wanted, inputs)
            _compare(solution, model, wanted, inputs)
        raise
    return model, wanted


def _compare(solution: Solution, model: nn.Module, wanted: Reference, inputs: Inputs) -> None:
    result, expected = solution.call(model, inputs), wanted(**inputs)
    if result.shape == expected.shape and agree(result, expected):
        return
    run = solution.trace(model, inputs)
    first = diff(run, trace(wanted, **inputs)).first
    if first and (result.shape == expected.shape or first.code):
        raise Stop(blame(solution, first, run))
    raise Stop(_other_result(solution.lines_to(run.steps[-1].origin), result, expected))


def _other_result(lines: list[Source], result: Tensor, expected: Tensor) -> Verdict:
    if result.shape != expected.shape:
        return Verdict.of("wrong.shape", lines, found=tuple(result.shape), wanted=tuple(expected.shape))
    return Verdict.of("wrong.result", lines, gap=f"{(result - expected).abs().max():.3g}")
