"""The ways in which a scenario may differ from a style's own, each as a change to what `trace check` is given."""

from dataclasses import replace

import torch
from zoo.catalogue import CODES

from tracer.checking import Assumptions, examine
from tracer.experiment import Experiment

SAMPLES, LENGTHS = 3, (5, 7)  # the sizes in every style's inputs
OMISSIONS = ("no-causal", "no-padding")  # not mistakes unless something says what should be hidden


def _inputs(experiment, change):
    return replace(experiment, inputs={name: change(tensor) for name, tensor in experiment.inputs.items()})


def _samples(tensor, chosen):
    return tensor.index_select(tensor.shape.index(SAMPLES), torch.tensor(chosen))


def _square(tensor):
    tensor = tensor[tuple(slice(4 if size in LENGTHS else None) for size in tensor.shape)]
    return _samples(tensor.clamp(max=4) if tensor.dim() == 1 else tensor, [0, 2, 1, 2])


def _ones(tensor):
    is_tokens = tensor.dim() > 1 and len(tensor.unique()) > 2
    return torch.ones_like(tensor) if is_tokens else tensor


def _cast(experiment, dtype):
    experiment.model.to(dtype)
    for module in experiment.model.modules():  # tables that are kept as plain attributes
        vars(module).update({name: item.to(dtype) for name, item in vars(module).items() if torch.is_tensor(item)})
    return _inputs(experiment, lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)


CONDITIONS = {
    "as declared": lambda experiment: experiment,
    "no `check` section": lambda experiment: experiment,
    "all-ones inputs": lambda experiment: _inputs(experiment, _ones),
    "one sample, no padding": lambda experiment: _inputs(experiment, lambda tensor: _samples(tensor, [0])),
    "batch, heads and length all 4": lambda experiment: _inputs(experiment, _square),
    "train mode": lambda experiment: replace(experiment, model=experiment.model.train()),
    "bfloat16": lambda experiment: _cast(experiment, torch.bfloat16),
}


def report_on(style, bug=None, condition="as declared", **sizes):
    declared = {} if condition == "no `check` section" else style.assumptions
    experiment = CONDITIONS[condition](Experiment(style.build(bug, **sizes), style.inputs()))
    return examine(experiment, Assumptions(**declared))


def examined(model, inputs, axes=None, **declared):
    return examine(Experiment(model, inputs, axes=axes or {}), Assumptions(**declared))


def marks(style, bug, report):
    """Whether the mistake was found, located and named, and whether it was the only finding."""
    first = next(iter(report.findings), None)
    source = first and first.step.source
    is_located = bool(source) and source.file == style.file and source.line in style.lines(bug)
    return first is not None, is_located, first is not None and first.code == CODES[bug], len(report.findings) == 1
