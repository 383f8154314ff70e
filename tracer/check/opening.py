"""From the scenario's own run to a run that can reveal faults, with its layout and its padding settled."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import Tensor

from ..analysis.findings import Phrase, Verdict
from ..core.trace import Trace
from .case import Case
from .grid import Grid
from .owners import varies
from .padding import Padding, read_padding
from .positions import find_signals
from .probe import revealing, with_more_samples
from .sources import Source, find_sources, input_steps, mask_makers
from .subject import Inputs, Subject


def _read(subject: Subject, inputs: Inputs, trace: Trace) -> Case:
    case = Case(subject, inputs, trace, [])
    case.sources = find_sources(subject, trace, case.attentions)
    return case


def _enlarged(case: Case) -> Case:
    """With several samples, if the scenario has one and the model can take more."""
    batched = [source for source in case.sources if source.batch_axis is not None]
    if not batched:
        return case
    first = batched[0]
    axis = first.batch_axis or 0
    if first.may_turn and first.length == 1 < first.samples and any(grid.order.shape[1] > 1 for grid in case.grids):
        axis = 1
    if any(source.shape[axis] > 1 for source in batched):
        return case
    inputs = with_more_samples(case.inputs, batched, axis)
    trace = case.subject.run(inputs)
    return case if trace.failure else _read(case.subject, inputs, trace)


def _without_position_ids(case: Case) -> Case:
    """An input that counts 0, 1, 2… and is looked up beside other ids gives positions, not tokens."""

    def counts(source: Source) -> bool:
        ids = case.inputs[source.name].cpu().numpy() if source.vocabulary and source.length > 1 else None
        return ids is not None and any(
            (np.diff(ids, axis=axis) == 1).mean() > 0.5 for axis in np.flatnonzero(np.array(ids.shape) > 1)
        )

    lookups = {source: case.after([input_steps(case.trace)[source.name]]) for source in case.sources if counts(source)}
    shared = [grid.stream for grid in case.grids if len(grid.stream) > 1]
    extra = [source for source, after in lookups.items() if any(stream & after for stream in shared)]
    extra = extra[1:] if len(extra) == len(case.sources) else extra
    return replace(case, sources=[source for source in case.sources if source not in extra]) if extra else case


def _key_axes(grid: Grid) -> tuple[bool, bool]:
    """Whether the keys of one query lie along the first axis of the input, and along the second."""
    return varies(grid.keys[0], (1,)), varies(grid.keys[1], (1,))


def _shapes_say_sequence_first(case: Case, beside: list[str]) -> bool | None:
    """Lengths have a number for each sample, and a source and a target have the same number of samples."""
    shapes = [source.shape[:2] for source in case.sources if source.may_turn]
    sizes = [{shape[axis] for shape in shapes} for axis in (0, 1)]
    if (len(sizes[0]) == 1) != (len(sizes[1]) == 1):
        return len(sizes[1]) == 1
    for item in (case.inputs.get(name) for name in beside):
        if isinstance(item, Tensor) and shapes[0][0] != shapes[0][1]:
            if item.dim() == 1 and len(item) in shapes[0]:
                return len(item) == shapes[0][1]
            if tuple(item.shape) == shapes[0][::-1]:
                return True
    return None


def _is_sequence_first(case: Case) -> bool | None:
    """The model cannot be asked, since its layout may be the mistake. None where nothing speaks against it."""
    declared = [by for by in case.subject.padding.values() if isinstance(by, str)]
    if (vote := _shapes_say_sequence_first(case, declared)) is not None:
        return vote
    directions = {_key_axes(grid) for grid in case.grids}
    if (False, True) in directions or not directions - {(False, False)}:
        return False
    of_masks = set(mask_makers(case.attentions))
    beside = [name for name, step in input_steps(case.trace).items() if step in of_masks]
    if (vote := _shapes_say_sequence_first(case, beside)) is not None:
        return vote
    first = next(source for source in case.sources if source.may_turn)
    for signal in find_signals(case):
        is_masked = any(attention.masks for attention in case.attentions)
        if signal.by_position and not signal.by_sample:
            return is_masked and first.samples > first.length
        if signal.by_sample and not signal.by_position:
            return None
    for owner in (case.owners[step] for step in case.outputs if step in case.owners):
        kept = owner.varies(range(owner.sample.ndim))
        if kept[0] != kept[1] and not owner.is_paired and min(first.shape[:2]) > 1:  # one row for each sample
            return kept[1]
    return None if (True, False) in directions else False


def _paddings(case: Case) -> Iterator[Padding | Verdict]:
    """The declared ones, then those that the masks' own inputs suggest. The masks must still confirm the latter."""
    subject, steps = case.subject, input_steps(case.trace)
    taken = {name for source in case.sources for name in source.names}
    declared = set()
    for name, by in subject.padding.items():
        source = next((source for source in case.sources if name in source.names), None)
        said = source.pad_id or 0 if source and by == name else by
        if source and (padding := read_padding(source, said, True, case.inputs)):
            declared |= {source.name, by}
            yield padding
        else:
            yield Verdict("not-checked", "padding-leak", Phrase("skip.padding-unread", name=name, by=by))
    for source in case.sources:
        attentions = [grid.attention for grid in case.grids if case.is_of(source, grid.keys[1]).any()]
        of_masks = set(mask_makers(attentions))
        names = [name for name, step in steps.items() if step in of_masks and name not in taken | declared]
        names.sort(key=lambda name: _is_square(case.inputs[name], source))
        offers: list[str | int] = [*names, *([source.pad_id] if source.pad_id is not None else [])]
        for by in offers if source.name not in declared else []:
            if padding := read_padding(source, by, False, case.inputs):
                declared |= {by} if isinstance(by, str) else set()
                yield padding
                break


def _is_square(mask: Tensor, source: Source) -> bool:
    """A mask by query and key is more likely to be about the future than about padding."""
    return tuple(mask.shape[-2:]) == (source.length, source.length) and bool(mask[..., 0, 0].ne(mask[..., 0, -1]).all())


def open_case(subject: Subject, given: Trace) -> tuple[Case, list[Verdict]]:
    """The case to examine, and what there is to say about how it was reached."""
    case = _without_position_ids(_enlarged(_read(subject, subject.inputs, given)))
    notes = []
    turning = [source for source in case.sources if source.may_turn]
    if turning and (vote := _is_sequence_first(case)) is not False:
        case = replace(case, sources=[source.turned() for source in case.sources], _responses={})
        if vote is None and turning[0].samples < turning[0].length:
            phrase = Phrase("layout", name=turning[0].name, first=turning[0].samples, second=turning[0].length)
            notes.append(Verdict("remark", "batch-leak", phrase, case.attentions[0].product, Phrase("mend.layout")))
    found = list(_paddings(case))
    notes += [each for each in found if isinstance(each, Verdict)]
    case.paddings = [each for each in found if isinstance(each, Padding)]
    for paddings in ([padding.revealing() for padding in case.paddings], case.paddings):
        inputs = revealing(case.inputs, case.sources, paddings)
        trace = subject.run(inputs)
        if trace.failure is None:
            return Case(subject, inputs, trace, case.sources, paddings), notes
    return case, notes
