"""What a script's own data says about its model: the tokens of the ids, what is predicted, and what is padding."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from .. import graph, ops
from ..core.contents import Contents
from ..core.step import Step
from ..core.trace import Trace
from ..core.values import Array
from ..experiment import Inputs
from .sight import Vocabulary

SAMPLES = 4  # of a larger batch that the experiments of `check` run on
_LEAST_EVIDENCE = 6  # labels


def token_labels(found: Sequence[Vocabulary], contents: Contents) -> dict[str, list[list[str]]]:
    """Return the tokens of each input that is looked up in a table, where all vocabularies of that size agree."""
    labels = {}
    inputs = {
        step.origin: step
        for step in contents.nodes
        if step.role in ("input", "argument") and step.call and not step.call.parent
    }
    for step in contents.nodes if found else ():
        given = ops.arguments(step) if ops.kind(step) == "embedding" else {}
        ids = (
            next((inputs[each] for each in graph.skip_views(given["input"]) if each in inputs), None) if given else None
        )
        if ids is None or ids.value is None or len(ids.shape) > 2 or _are_positions(ids.value):
            continue
        rows, texts = given["weight"].shape[0], []
        for each in found:
            if each.size == rows or (not each.is_exact and 0.9 * rows < each.size < rows):
                with suppress(LookupError, TypeError, ValueError):
                    texts.append(
                        [[str(each.token(number)) for number in row] for row in np.atleast_2d(ids.value).tolist()]
                    )
        if texts and all(each == texts[0] for each in texts):
            labels[ids.name] = texts[0]
    return labels


def _are_positions(ids: Array) -> bool:
    return ids.shape[-1] > 3 and bool((np.diff(ids) == 1).all()) and len(np.unique(ids[..., 0])) == 1


def _losses(trace: Trace) -> list[Step]:
    return [step for step in trace.steps if ops.kind(step) == "loss" and "ignore_index" in ops.arguments(step)]


def _labels(trace: Trace) -> Iterator[tuple[Array, int]]:
    """Yield the labels of each loss, with the id that it ignores. A loss written by hand may use any ids."""
    losses = [ops.arguments(step) for step in _losses(trace)]
    strays = [(step, -100) for step in trace.nodes if step.role in ("constant", "buffer", "op") and step.call is None]
    for step, ignored in [(given["target"], given["ignore_index"]) for given in losses] or strays:
        if isinstance(step, Step) and step.dtype == "int64" and step.value is not None:
            yield step.value, ignored


def _token_ids(inputs: Inputs) -> dict[str, Array]:
    tensors = {name: item for name, item in inputs.items() if isinstance(item, Tensor) and item.dim() in (1, 2)}
    ids = {name: item.cpu().numpy() for name, item in tensors.items() if item.dtype in (torch.int32, torch.int64)}
    return {name: np.atleast_2d(value) for name, value in ids.items() if len(np.unique(value)) > 2}


def _is_next_token(ids: Array, labels: Array, ignored: int) -> bool:
    """Return whether the label of each position is the id at the next. Both have a row for each sample."""
    known = labels[:, : ids.shape[1] - 1]
    counted = known != ignored
    is_next, is_same = (bool((known == each)[counted].all()) for each in (ids[:, 1:], ids[:, :-1]))
    if not is_next:  # a decoder's input may have padding where its labels have the end token
        counted[:, :] &= ids[:, 1:] != ignored
        is_next = bool((known == ids[:, 1:])[counted].all())
    return is_next and not is_same and counted.sum() >= _LEAST_EVIDENCE


def predicted_input(trace: Trace, inputs: Inputs) -> str | None:
    """Return the input whose next token is what the loss asks for. A source that merely equals the target is none."""
    matches = []
    for labels, ignored in _labels(trace):
        for place, (name, ids) in enumerate(_token_ids(inputs).items()):
            for rows in (ids, ids.T):
                for length in (rows.shape[1], rows.shape[1] - 1):  # the last position may have no label
                    if length > 0 and labels.size == len(rows) * length:
                        layouts = (labels.reshape(-1, length), labels.reshape(length, -1).T)
                        if any(_is_next_token(rows, each, ignored) for each in layouts):
                            matches.append((length == rows.shape[1], place, name))
    return max(matches)[2] if matches else None


def padded_inputs(trace: Trace, inputs: Inputs) -> dict[str, int]:
    """Return the inputs whose samples end in runs, of different lengths, of the id that the loss ignores."""
    padded = {}
    for ignored in {ops.arguments(step)["ignore_index"] for step in _losses(trace)}:
        for name, ids in _token_ids(inputs).items():
            for hidden in (ids == ignored, ignored == ids.T):
                is_trailing = (hidden[:, 1:] >= hidden[:, :-1]).all() and not hidden[:, 0].any()
                if ignored >= 0 and is_trailing and len(set(hidden.sum(1))) > 1:
                    padded[name] = ignored
    return padded


def with_few_samples(trace: Trace, inputs: Inputs) -> Inputs:
    """Return the inputs with the first few samples of a large batch. `trace` shows which axis that is."""
    axes: dict[tuple[int, ...], set[int]] = {}
    for step in trace.steps:
        if step.role in ("input", "argument") and step.call and not step.call.parent and "batch" in step.axes:
            axes.setdefault(step.shape, set()).add(step.axes.index("batch"))
    batches = {shape[axis] for shape, found in axes.items() for axis in found}
    if len(batches) != 1 or (batch := batches.pop()) <= 2 * SAMPLES or any(len(found) > 1 for found in axes.values()):
        return inputs

    def cropped(item: object) -> object:
        if not isinstance(item, Tensor) or batch not in item.shape:
            return item
        found = axes.get(tuple(item.shape), {0} if item.shape[0] == batch and item.shape.count(batch) == 1 else set())
        return item.narrow(min(found), 0, SAMPLES).contiguous() if found else item

    return torch.utils._pytree.tree_map(cropped, inputs)  # type: ignore[no-any-return]
