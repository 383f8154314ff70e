"""The check of one exercise. The results decide whether a solution is right; the diff says where and why it is not."""

import secrets
from itertools import groupby
from pathlib import Path

import torch
from torch import Tensor

from ..core.step import Source
from ..experiment.recording import trace
from ..mistakes.diff import diff
from . import reference
from .blame import blame
from .course import COURSE, Exercise
from .reference import Reference
from .solution import Exchange, Solution
from .training import check_dropout, check_gradients
from .trials import LENGTHS, SIZES, Inputs, Sizes, agree, inputs_for, settings_for
from .verdict import Stop, Verdict
from .weights import Pairing, randomise, share_weights

_EVAL_RATE = 0.3  # of dropout, which eval mode must turn off
_TRAIN_RATE = 1e-9  # so small that train mode drops nothing, while the trace shows where it would
_UNSEEN_TOLERANCE = 1e-2  # so wide that no draw of numbers fails a right solution


def examine(exercise: Exercise, path: Path, exchange: Exchange) -> Verdict:
    """Return the verdict on a file, whose code runs at the other end of `exchange`."""
    verdict = _verdict_on(exercise, path, exchange)
    if verdict.status == "timeout":  # the solution's process has ended
        return verdict
    # Where it shows inside an earlier step that is right, the fault is in the line that calls that step.
    earlier = {str(path.resolve().with_name(each.file)): each for each in COURSE[: exercise.number - 1]}
    for file, lines in groupby(verdict.lines, lambda line: line.file):
        outside = verdict.blamed + len(list(lines))
        if outside == len(verdict.lines) or file not in earlier:
            break
        if _verdict_on(earlier[file], Path(file), exchange).status != "passed":
            break
        verdict.blamed = outside
    return verdict


def _verdict_on(exercise: Exercise, path: Path, exchange: Exchange) -> Verdict:
    solution = None
    try:
        solution = Solution(exercise, path, exchange)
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
    wanted, pairing = _pair(solution, sizes, _EVAL_RATE, trials[0])
    for inputs in trials:
        _compare(solution, wanted, inputs)
    _check_unseen(solution, sizes, pairing)
    return len(trials)


def _check_unseen(solution: Solution, sizes: Sizes, pairing: Pairing) -> None:
    """Compare again on weights and inputs that nobody can foresee. The others are fixed, so that messages repeat."""
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(secrets.randbits(63))
        pairing.copy_only(randomise(solution, sizes.num_hiddens))
        for inputs in inputs_for(solution.exercise, sizes, [secrets.choice(LENGTHS)]):
            if not agree(solution.call(inputs), pairing.reference(**inputs), _UNSEEN_TOLERANCE):
                raise Stop(Verdict.of("wrong.unseen"))


def _check_training(solution: Solution) -> None:
    sizes = SIZES[0]._replace(num_layers=1)
    trials = list(inputs_for(solution.exercise, sizes))[:2]
    wanted, _ = _pair(solution, sizes, _TRAIN_RATE, trials[0])
    check_gradients(solution, wanted, trials[-1])
    solution.train()
    if check_dropout(solution, wanted, trials[-1], _TRAIN_RATE):
        for inputs in trials:
            _compare(solution, wanted, inputs)


def _built(solution: Solution, sizes: Sizes, rate: float, inputs: Inputs, vectors: bool) -> Reference:
    settings = settings_for(solution.exercise, sizes, rate)
    solution.build(settings, inputs)
    randomise(solution, sizes.num_hiddens, vectors)
    wanted: Reference = getattr(reference, solution.exercise.class_name)(**settings)
    return wanted.eval()


def _pair(solution: Solution, sizes: Sizes, rate: float, inputs: Inputs) -> tuple[Reference, Pairing]:
    """Build the solution, and return a reference with the same weights."""
    wanted = _built(solution, sizes, rate, inputs, vectors=True)
    try:
        return wanted, share_weights(solution, wanted, inputs)
    except Stop as stop:
        if stop.verdict.code == "norm":  # norms as they are built need no copying, so the diff can find the line
            wanted = _built(solution, sizes, rate, inputs, vectors=False)
            share_weights(solution, wanted, inputs)
            _compare(solution, wanted, inputs)
        raise


def _compare(solution: Solution, wanted: Reference, inputs: Inputs) -> None:
    result, expected = solution.call(inputs), wanted(**inputs)
    if agree(result, expected):
        return
    run = solution.trace(inputs)
    first = diff(run, trace(wanted, **inputs)).first
    if first and (result.shape == expected.shape or first.code):
        raise Stop(blame(solution, first, run))
    raise Stop(_other_result(solution.lines_to(run.steps[-1].origin), result, expected))


def _other_result(lines: list[Source], result: Tensor, expected: Tensor) -> Verdict:
    if result.shape != expected.shape:
        return Verdict.of("wrong.shape", lines, found=tuple(result.shape), wanted=tuple(expected.shape))
    return Verdict.of("wrong.result", lines, gap=f"{(result - expected).abs().max():.3g}")
