"""The ways in which a scenario may differ from a style's own, each as a change to what `trace check` is given."""

from dataclasses import replace

import torch
from zoo.catalogue import CODES

from tracer.checking import Subject, examine

SAMPLES, LENGTHS = 3, (5, 7)  # the sizes in every style's inputs
OMISSIONS = ("no-causal", "no-padding")  # not mistakes unless something says what should be hidden


def _inputs(subject, change):
    return replace(subject, inputs={name: change(tensor) for name, tensor in subject.inputs.items()})


def _samples(tensor, chosen):
    return tensor.index_select(tensor.shape.index(SAMPLES), torch.tensor(chosen))


def _square(tensor):
    tensor = tensor[tuple(slice(4 if size in LENGTHS else None) for size in tensor.shape)]
    return _samples(tensor.clamp(max=4) if tensor.dim() == 1 else tensor, [0, 2, 1, 2])


def _ones(tensor):
    is_tokens = tensor.dim() > 1 and len(tensor.unique()) > 2
    return torch.ones_like(tensor) if is_tokens else tensor


def _cast(subject, dtype):
    subject.model.to(dtype)
    for module in subject.model.modules():  # tables that are kept as plain attributes
        vars(module).update({name: item.to(dtype) for name, item in vars(module).items() if torch.is_tensor(item)})
    return _inputs(subject, lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)


CONDITIONS = {
    "as declared": lambda subject: subject,
    "no `check` section": lambda subject: replace(subject, causal=(), padding={}),
    "all-ones inputs": lambda subject: _inputs(subject, _ones),
    "one sample, no padding": lambda subject: _inputs(subject, lambda tensor: _samples(tensor, [0])),
    "batch, heads and length all 4": lambda subject: _inputs(subject, _square),
    "train mode": lambda subject: replace(subject, model=subject.model.train()),
    "bfloat16": lambda subject: _cast(subject, torch.bfloat16),
}


def report_on(style, bug=None, condition="as declared", **sizes):
    subject = Subject(style.build(bug, **sizes), style.inputs(), **style.assumptions)
    return examine(CONDITIONS[condition](subject))


def marks(style, bug, report):
    """Whether the mistake was found, located and named, and whether it was the only finding."""
    first = next(iter(report.findings), None)
    source = first and first.step.source
    is_located = bool(source) and source.file == style.file and source.line in style.lines(bug)
    return first is not None, is_located, first is not None and first.code == CODES[bug], len(report.findings) == 1
