"""One trace with its token inputs and their padding. Each thing is measured from it once."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ... import ops
from ...core.step import Step
from ...core.trace import Trace
from ...core.values import Array
from ...graph import ancestors, descendants, operands
from ..attention import Attention
from .cells import SPAN, Tokens, among, batches, find_tokens
from .grid import Grid, Response
from .inputs import Arrays, TokenInput, input_steps, input_values
from .padding import Padding
from .replay import Replayer
from .results import find_results, predictions


@dataclass(eq=False)
class Reading:
    trace: Trace
    attentions: list[Attention]
    sequences: list[TokenInput]
    paddings: list[Padding]
    replayer: Replayer
    is_function: bool  # what ran is a function, and not a module

    @cached_property
    def input_steps(self) -> dict[str, Step]:
        return input_steps(self.trace)

    @cached_property
    def inputs(self) -> Arrays:
        return input_values(self.trace)

    @cached_property
    def tokens(self) -> dict[Step, Tokens]:
        return find_tokens(self.trace, self.sequences, self.attentions, self.replayer)

    @cached_property
    def grids(self) -> list[Grid]:
        return [grid for attention in self.attentions if (grid := Grid.of(attention, self.tokens, self.replayer))]

    @cached_property
    def responses(self) -> dict[Grid, Response]:
        """Return the response of each attention whose steps can be replayed."""
        return {grid: response for grid in self.grids if (response := Response.of(grid))}

    @cached_property
    def results(self) -> list[Step]:
        return find_results(self.trace, self.is_function)

    @cached_property
    def outputs(self) -> list[Step]:
        """Return the results, with the predictions that a loss judges in the place of that loss."""
        return [step for step in predictions(self.trace, self.results) if step in self.tokens] or self.results

    @property
    def has_nan(self) -> bool:
        return any(step.summary and step.summary.nan for step in self.outputs)

    @cached_property
    def live(self) -> list[Step]:
        """Return the steps that a result was computed from."""
        return ancestors(self.results)

    def data_of(self, step: Step) -> list[Step]:
        """Return the operands that tokens flow through, as against weights, constants and masks."""
        return [source for source in operands(step) if source in self.tokens]

    def after(self, steps: Iterable[Step]) -> set[Step]:
        return descendants(steps, self.trace.nodes)

    @cached_property
    def learned(self) -> set[Step]:
        """Return the steps that depend on a parameter."""
        return self.after(self.trace.parameters)

    @cached_property
    def trained(self) -> set[Step]:
        """Return the steps that depend on a parameter that is not frozen."""
        modules = self.trace.modules.values()
        names = {each.owner for module in modules for each in module.parameters.values() if each.trainable}
        return self.after(step for step in self.trace.parameters if step.name in names)

    @cached_property
    def given(self) -> set[Step]:
        """Return the steps that depend on an input's values."""
        return self.after(step for step in self.trace.nodes if step.role == "input")

    @cached_property
    def random(self) -> set[Step]:
        return self.after(step for step in self.trace.nodes if ops.kind(step) == "random")

    @cached_property
    def similarities(self) -> set[Step]:
        """Return the steps from a product of two sequences outside attention on, such as text-image scores."""
        products = {step for step, cells in self.tokens.items() if ops.kind(step) == "product" and not cells.is_paired}
        products -= {attention.context for attention in self.attentions}
        sides = {step: [self.tokens[each].embeddings for each in self.data_of(step)] for step in products}
        return self.after(step for step, pair in sides.items() if len(pair) == 2 and pair[0].isdisjoint(pair[1]))

    def sequence_named(self, name: str) -> TokenInput | None:
        return next((sequence for sequence in self.sequences if name in sequence.names), None)

    def sequence_at(self, place: Array) -> TokenInput | None:
        number = int(place.max()) // SPAN
        return self.sequences[number] if 0 <= number < len(self.sequences) else None

    def is_of(self, sequence: TokenInput, place: Array) -> Array:
        """Return which of these places are positions of the sequence."""
        is_of: Array = (place >= 0) & (place // SPAN == self.sequences.index(sequence))
        return is_of

    def row_of(self, sequence: TokenInput, sample: Array) -> Array:
        """Return the input's own number for each of these samples, or -1 for one that it does not hold."""
        batch = batches(self.sequences).get(sequence.samples)
        return np.where(among(sample, batch), sample - batch.start, -1) if batch else np.zeros_like(sample)

    def look_up(self, sequence: TokenInput, table: Array, sample: Array, place: Array) -> Array:
        """Read a boolean table by sample and position at each cell that belongs to a token of the sequence."""
        row = self.row_of(sequence, sample)
        known = self.is_of(sequence, place) & (row >= 0)
        found: Array = known & table[np.where(known, row, 0), np.where(known, place % SPAN, 0)]
        return found

    def is_padding(self, sample: Array, place: Array) -> Array:
        found = np.zeros(np.broadcast_shapes(sample.shape, place.shape), bool)
        for padding in self.paddings:
            found |= self.look_up(padding.sequence, padding.hidden, sample, place)
        return found
