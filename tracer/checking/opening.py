"""From the scenario's own run to a run that can reveal faults, with its layout and its padding settled."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from ..core.trace import Trace
from ..mistakes.report import Phrase, Verdict
from .case import Case
from .layout import settle_layout
from .padding import Padding, read_padding
from .probe import revealing, thinned, with_more_samples
from .sources import Source, find_sources, input_steps, mask_makers
from .subject import Inputs, Subject

_MOST_SCORES = 2**26  # cells from the products to the softmaxes; the rules hold several tables of each


def _read(subject: Subject, inputs: Inputs, trace: Trace) -> Case:
    case = Case(subject, inputs, trace, [])
    case.sources = find_sources(subject, trace, case.attentions)
    return case


def _fed(case: Case, inputs: Inputs) -> Case:
    """With these inputs, if the model can take them."""
    trace = None if inputs is case.inputs else case.subject.run(inputs)
    return case if trace is None or trace.failure else _read(case.subject, inputs, trace)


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
    return _fed(case, with_more_samples(case.inputs, batched, axis))


def _affordable(case: Case) -> Case:
    """Thinned, if the tables of its attention would not fit in memory once it has several samples."""
    scores = sum(step.size for each in case.attentions for step in (each.product, *each.path))
    copies = 3 if all(source.samples == 1 for source in case.sources) else 1
    return case if scores * copies <= _MOST_SCORES else _fed(case, thinned(case.inputs, case.sources))


def _counts(case: Case, source: Source) -> bool:
    """Whether most of its ids are a fixed amount above the one before."""
    if not source.vocabulary or source.length < 2:
        return False
    rises = np.diff(case.inputs[source.name].cpu().numpy(), axis=source.position_axis or 0)
    usual = np.median(rises)
    return bool(usual > 0 and (rises == usual).mean() > 0.5)


def _without_position_ids(case: Case) -> Case:
    """An input that counts 0, 1, 2… and is looked up beside other ids gives positions, not tokens."""
    lookups = {
        source: case.after([input_steps(case.trace)[source.name]]) for source in case.sources if _counts(case, source)
    }
    shared = [grid.stream for grid in case.grids if len(grid.stream) > 1]
    extra = [source for source, after in lookups.items() if any(stream & after for stream in shared)]
    extra = extra[1:] if len(extra) == len(case.sources) else extra
    return replace(case, sources=[source for source in case.sources if source not in extra]) if extra else case


def _companions(case: Case) -> dict[Source, list[str]]:
    """For each source, the other inputs that go into the masks of attention over its tokens."""
    steps, found = input_steps(case.trace), {}
    taken = {name for source in case.sources for name in source.names}
    for source in case.sources:
        of_masks = set(mask_makers([grid.attention for grid in case.grids if case.is_of(source, grid.keys[1]).any()]))
        found[source] = [name for name, step in steps.items() if step in of_masks and name not in taken]
    return found


def _is_about_the_future(mask: Tensor, source: Source) -> bool:
    """Whether it has a row for each query, and treats the first query's first and last keys differently."""
    return mask.shape[-2:] == (source.length, source.length) and bool((mask[..., 0, 0] != mask[..., 0, -1]).all())


def _paddings(case: Case) -> tuple[list[Padding], list[Verdict]]:
    """The declared ones, then those that the masks' own inputs suggest. The masks must still confirm the latter."""
    found, unread, companions = {}, [], _companions(case)
    for name, by in case.subject.padding.items():
        source = next((source for source in case.sources if name in source.names), None)
        said = (source.pad_id or 0) if source and by == name else by
        if source and (padding := read_padding(source, said, case.inputs)):
            found[source] = replace(padding, is_declared=True)
        else:
            unread.append(Verdict("not-checked", "padding-leak", Phrase("skip.padding-unread", name=name, by=by)))
    for source in (source for source in case.sources if source not in found):
        names = [name for name in companions[source] if all(name != each.by for each in found.values())]
        names.sort(key=lambda name: _is_about_the_future(case.inputs[name], source))
        offers = (read_padding(source, by, case.inputs) for by in (*names, source.pad_id) if by is not None)
        if padding := next(filter(None, offers), None):
            found[source] = padding
    spoken_for = {name for source in case.sources for name in (*source.names, *companions[source])}
    spoken_for |= {str(padding.by) for padding in found.values()}
    free = [name for name in input_steps(case.trace) if name not in spoken_for]
    return [padding.with_echoes([*companions[source], *free], case.inputs) for source, padding in found.items()], unread


def open_case(subject: Subject, given: Trace) -> tuple[Case, list[Verdict]]:
    """The case to examine, and what there is to say about how it was reached."""
    case = _affordable(_read(subject, subject.inputs, given))
    is_thinned = case.trace is not given
    case, doubts = settle_layout(_without_position_ids(_enlarged(case)))
    case.is_thinned = is_thinned
    case.paddings, unread = _paddings(case)
    for paddings in ([padding.revealing() for padding in case.paddings], case.paddings):
        inputs = revealing(case.inputs, case.sources, paddings)
        trace = subject.run(inputs)
        if trace.failure is None:
            return replace(case, inputs=inputs, trace=trace, paddings=paddings), doubts + unread
    return case, doubts + unread
