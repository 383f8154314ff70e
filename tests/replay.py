"""Tracing a plain function, and replaying every cell of a trace from its recipes."""

import numpy as np

import tracer
from tracer import ops
from tracer.capture.function_module import as_module
from tracer.ops.evaluate import Evaluator, agrees, every_index


def traced(function, *tensors, **options):
    """Return the trace of a function, with the options of `tracer.record`."""
    model = as_module(function, tensors, {})
    with tracer.record(model, **options) as trace:
        model(*tensors)
    return trace


def faults(trace):
    """Return each forward operation that has no recipe, or has a cell that its recipe gets wrong."""
    found, evaluator = [], Evaluator(lambda node: trace.nodes[node].value)
    for step in trace.steps:
        if step.role != "op" or not step.size:
            continue
        recipe = ops.recipe(step)
        if "why" in recipe:
            found += [] if recipe.get("given") else [f"{step.name} ({step.op}): {recipe['why']}"]
            continue
        outcome = evaluator.run(recipe, every_index(step.shape))
        if not (right := agrees(evaluator.value_of(step.index), outcome)).all():
            at = tuple(np.argwhere(~right)[0])
            found.append(f"{step.name} ({step.op}) at {at}: {outcome.result[at]} for {step.value[at]}")
    return found
