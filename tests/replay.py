"""Tracing a plain function, and replaying every cell of a trace from its recipes."""

import numpy as np
from torch import nn

import tracer
from tracer import ops
from tracer.ops.evaluate import Evaluator, agrees, every_index


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, *rest):
        return self.function(x, *rest)


def traced(function, *tensors, **options):
    model = Function(function)
    with tracer.record(model, **options) as trace:
        model(*tensors)
    return trace


def faults(trace):
    """Each forward operation that has no recipe, or has a cell that its recipe gets wrong."""
    found = []
    for step in trace.steps:
        if step.role != "op" or not step.size:
            continue
        recipe = ops.recipe(step)
        if "why" in recipe:
            found += [] if recipe.get("given") else [f"{step.name} ({step.op}): {recipe['why']}"]
            continue
        outcome = Evaluator(lambda node: trace.nodes[node].value).run(recipe, every_index(step.shape))
        if len(wrong := np.argwhere(~agrees(step.value, outcome))):
            at = tuple(wrong[0])
            found.append(f"{step.name} ({step.op}) at {at}: {outcome.result[at]} for {step.value[at]}")
    return found
