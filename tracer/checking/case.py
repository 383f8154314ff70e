"""One trace, read for the rules: its tokens, its attentions, and the steps that have been blamed so far."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..core.step import Step
from ..core.trace import Trace, returned
from ..core.values import Array
from ..read.attention import Attention, find_attention
from .grid import Grid, Response
from .owners import SPAN, Owner, among, batches, find_owners
from .padding import Padding
from .replay import downstream, kind, operands, upstream
from .sources import Source
from .subject import Inputs, Subject


@dataclass(eq=False)
class Case:
    subject: Subject
    inputs: Inputs
    trace: Trace
    sources: list[Source]
    paddings: list[Padding] = field(default_factory=list)
    is_thinned: bool = False  # it has fewer positions or samples than the scenario gives
    # Steps that mix tokens wrongly. What goes wrong after one of them is a consequence, not another mistake.
    blamed: set[Step] = field(default_factory=set)

    @cached_property
    def attentions(self) -> list[Attention]:
        return find_attention(self.trace)

    @cached_property
    def owners(self) -> dict[Step, Owner]:
        return find_owners(self.trace, self.sources, self.attentions)

    @cached_property
    def grids(self) -> list[Grid]:
        return [grid for attention in self.attentions if (grid := Grid.of(attention, self.owners))]

    @cached_property
    def responses(self) -> dict[Grid, Response]:
        """Of the attentions whose steps can be replayed."""
        return {grid: response for grid in self.grids if (response := Response.of(grid))}

    @cached_property
    def outputs(self) -> list[Step]:
        return list(dict.fromkeys(step.origin for step in returned(self.trace)))

    @cached_property
    def live(self) -> list[Step]:
        """The steps that an output was computed from."""
        return upstream(self.outputs, lambda _: True)

    def data_of(self, step: Step) -> list[Step]:
        """The operands that tokens flow through, as against weights, constants and masks."""
        return [source for source in operands(step) if source in self.owners]

    def after(self, steps: Iterable[Step]) -> set[Step]:
        return downstream(steps, self.trace.nodes)

    @cached_property
    def learned(self) -> set[Step]:
        return self.after(self.trace.parameters)

    @cached_property
    def given(self) -> set[Step]:
        """The steps that depend on an input's values."""
        return self.after(step for step in self.trace.nodes if step.role == "input")

    @cached_property
    def random(self) -> set[Step]:
        return self.after(step for step in self.trace.nodes if kind(step) == "random")

    @cached_property
    def similarities(self) -> set[Step]:
        """The steps from a product of two streams outside attention on, such as the score of each text and image."""
        products = {step for step in self.owners if kind(step) == "product" and not self.owners[step].is_paired}
        products -= {attention.context for attention in self.attentions}
        streams = {step: [self.owners[each].stream for each in self.data_of(step)] for step in products}
        return self.after(step for step, pair in streams.items() if len(pair) == 2 and pair[0].isdisjoint(pair[1]))

    @property
    def causal(self) -> list[Source]:
        """Those that the scenario declares."""
        return [source for source in self.sources if not set(source.names).isdisjoint(self.subject.causal)]

    def is_of(self, source: Source, place: Array) -> Array:
        """Which of these places are positions of the source."""
        is_of: Array = (place >= 0) & (place // SPAN == self.sources.index(source))
        return is_of

    def row_of(self, source: Source, sample: Array) -> Array:
        """Return the source's own number for each of these samples, or -1 for one that it does not hold."""
        batch = batches(self.sources).get(source.samples)
        return np.where(among(sample, batch), sample - batch.start, -1) if batch else np.zeros_like(sample)

    def look_up(self, source: Source, table: Array, sample: Array, place: Array) -> Array:
        """A boolean table by sample and position, read at each cell that belongs to a token of the source."""
        row = self.row_of(source, sample)
        known = self.is_of(source, place) & (row >= 0)
        found: Array = known & table[np.where(known, row, 0), np.where(known, place % SPAN, 0)]
        return found

    def is_padding(self, sample: Array, place: Array) -> Array:
        found = np.zeros(np.broadcast_shapes(sample.shape, place.shape), bool)
        for padding in self.paddings:
            found |= self.look_up(padding.source, padding.hidden, sample, place)
        return found

    def source_at(self, place: Array) -> Source | None:
        number = int(place.max()) // SPAN
        return self.sources[number] if 0 <= number < len(self.sources) else None
