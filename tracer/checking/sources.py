"""Which inputs hold tokens, and along which axes their samples and positions lie."""

from dataclasses import dataclass, replace

import numpy as np

from .. import ops
from ..core.step import Step
from ..core.trace import Trace
from ..core.values import Array, is_float
from ..read.attention import Attention
from .replay import kind, operands, upstream
from .subject import Subject

_POSITION_NAMES = ("position", "query", "key")
_COMPUTING = ("linear", "product", "convolution", "embedding", "softmax")


@dataclass(frozen=True)
class Source:
    """An input that holds a token id, or a vector, for each sample and position."""

    names: tuple[str, ...]  # several, if one tensor is passed as several arguments
    shape: tuple[int, ...]
    batch_axis: int | None
    position_axis: int | None  # None for an image, whose positions arise inside the model
    vocabulary: int = 0  # 0 for vectors
    special: frozenset[int] = frozenset()  # ids that the model treats in a way of their own
    pad_id: int | None = None  # the id from which the model builds an attention mask
    is_declared: bool = False  # the scenario names its axes

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def samples(self) -> int:
        return 1 if self.batch_axis is None else self.shape[self.batch_axis]

    @property
    def length(self) -> int:
        return 1 if self.position_axis is None else self.shape[self.position_axis]

    @property
    def may_turn(self) -> bool:
        """Whether it could just as well be sequence-first."""
        return (self.batch_axis, self.position_axis) == (0, 1) and not self.is_declared

    def turned(self) -> "Source":
        return replace(self, batch_axis=1, position_axis=0) if self.may_turn else self

    def index_along(self, axis: int | None) -> Array:
        sizes = [size if each == axis else 1 for each, size in enumerate(self.shape)]
        return np.arange(max(sizes)).reshape(sizes)

    def spread(self, table: Array) -> Array:
        """A table with a cell for each sample and position, laid out as the input is."""
        spread: Array = table[self.index_along(self.batch_axis), self.index_along(self.position_axis)]
        return spread


def input_steps(trace: Trace) -> dict[str, Step]:
    arguments = trace.calls[0].arguments if trace.calls else {}
    return {name: item.origin for name, item in arguments.items() if isinstance(item, Step)}


def mask_makers(attentions: list[Attention]) -> list[Step]:
    """The steps that masks are built from, back to the inputs."""
    masks = [mask.operand for attention in attentions for mask in attention.masks]
    return upstream(masks, lambda step: kind(step) not in _COMPUTING)


def _lookup_of(step: Step) -> tuple[Step, int] | None:
    """For a step that looks rows up in a table: the ids, and the number of rows."""
    if step.op == "one_hot":
        return step.sources[0], step.shape[-1]
    if step.op not in ("embedding", "getitem", "index_select") or len(step.sources) != 2:
        return None
    table, ids = sorted(step.sources, key=lambda source: not is_float(source.dtype))
    return (ids, table.shape[0]) if "int" in ids.dtype and table.role in ("parameter", "buffer") else None


def _keeps_ids(step: Step) -> bool:
    return "int" in step.dtype and kind(step) in ("movement", "mask", "elementwise")


def _vocabularies(trace: Trace) -> dict[Step, int]:
    """For each input that is looked up, the ids that it may hold: those below this number."""
    found: dict[Step, int] = {}
    for step in trace.nodes:
        if step.role == "op" and (lookup := _lookup_of(step)):
            way = upstream([lookup[0]], _keeps_ids)
            is_computed = any(kind(each) == "elementwise" and _keeps_ids(each) and each.args[1:] for each in way)
            for ids in way:
                if ids.role == "input" and "int" in ids.dtype and ids.summary and ids.summary.max is not None:
                    rows = int(ids.summary.max) + 1 if is_computed else lookup[1]
                    found[ids] = min(rows, found.get(ids, rows))
    return found


def _special_ids(trace: Trace, ids: Step, of_masks: set[Step]) -> tuple[frozenset[int], int | None]:
    """The ids that the model compares with, and the one of them that goes into a mask."""
    special, pad_id = set(), None
    waiting, seen = [ids], {ids}
    while waiting:
        for step in set(trace.consumers(waiting.pop())) - seen:
            seen.add(step)
            if kind(step) == "movement":
                waiting.append(step)
            elif step.op == "embedding":
                special.add(step.kwargs.get("padding_idx"))
            elif step.dtype == "bool" and len(operands(step)) == 1:
                number = ops.arguments(step).get("other", 0)
                special.add(number)
                is_test = step.op in ("eq", "ne") or (step.op in ("gt", "bool") and number == 0)
                pad_id = number if is_test and step in of_masks and pad_id is None else pad_id
    return frozenset(number for number in special if isinstance(number, int)), pad_id


def _axes(step: Step, is_ids: bool, is_declared: bool, is_alone: bool) -> tuple[int | None, int | None]:
    """The batch axis and the position axis. Where they might be swapped, batch comes first until that is settled."""
    rank = len(step.shape) - (not is_ids)
    position = next((axis for axis, name in enumerate(step.axes) if name in _POSITION_NAMES), None)
    if is_declared and ("batch" in step.axes or position is not None):
        batch = step.axes.index("batch") if "batch" in step.axes else None
        return batch, position
    if rank == 1:
        return (None, 0) if is_alone and (is_ids or position == 0) else (0, None)
    if is_ids or (rank == 2 and step.axes[1] != "feature" and position != 2):
        return 0, rank - 1
    return 0, position or None


def _holds_vectors(trace: Trace, step: Step, of_masks: set[Step]) -> bool:
    """As against a mask, which must never be changed. It may be all ones, and so may the data."""
    if not is_float(step.dtype) or len(step.shape) < 2 or step.value is None:
        return False
    distinct = len(np.unique(step.value[..., :256]))
    if distinct > 3:
        return True
    waiting, seen = [step], {step}
    while waiting:  # whether anything multiplies or normalises it, before a comparison or a mask takes it
        for reader in set(trace.consumers(each := waiting.pop())) - seen:
            use = ops.wiring(reader).get(ops.ADDEND)
            if each in operands(reader) and is_float(reader.dtype) and not (use and use.step is each):
                if kind(reader) in (*_COMPUTING, "norm", "unknown") and kind(reader) != "softmax":
                    return step not in of_masks
                if kind(reader) in ("movement", "dropout") or (distinct == 1 and kind(reader) == "elementwise"):
                    seen.add(reader)
                    waiting.append(reader)
    return False


def find_sources(subject: Subject, trace: Trace, attentions: list[Attention]) -> list[Source]:
    """Those that the scenario speaks of come first, then those with the larger vocabulary."""
    inputs, vocabularies, of_masks = input_steps(trace), _vocabularies(trace), set(mask_makers(attentions))
    masks = {inputs.get(name) for key, name in subject.padding.items() if isinstance(name, str) and name != key}
    steps = [step for step in dict.fromkeys(inputs.values()) if step.size and step.shape and step not in masks]
    steps = [step for step in steps if step in vocabularies or _holds_vectors(trace, step, of_masks)]
    is_alone = all(len(step.shape) - (step not in vocabularies) == 1 for step in steps)
    sources = []
    for step in steps:
        names = tuple(name for name in inputs if inputs[name] is step)
        is_declared = any(name in subject.axes for name in names)
        axes = _axes(step, step in vocabularies, is_declared, is_alone)
        special, pad_id = _special_ids(trace, step, of_masks) if step in vocabularies else (frozenset(), None)
        sources.append(Source(names, step.shape, *axes, vocabularies.get(step, 0), special, pad_id, is_declared))
    spoken_of = {*subject.causal, *subject.padding}
    return sorted(sources, key=lambda source: (spoken_of.isdisjoint(source.names), -source.vocabulary))
