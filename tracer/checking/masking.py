"""What one attention hides, set against the tokens of its rows and columns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.step import Step
from ..core.values import Array
from ..mistakes.report import Phrase
from .case import Case
from .grid import SHUT, Grid, Response
from .owners import SPAN
from .padding import Padding
from .replay import is_update, values


def writer(step: Step) -> Step:
    """Return the step to show the user: for a tensor that was changed through a view, the write itself."""
    return step.sources[-1] if is_update(step) and step.sources[1:] else step


@dataclass(eq=False)
class Masking:
    case: Case
    grid: Grid
    response: Response

    @property
    def hidden(self) -> Array:
        return self.response.hidden

    @property
    def is_lone(self) -> bool:
        """Whether this attention is the whole model, with queries and keys as inputs of their own."""
        return len(self.case.grids) == 1 and not any(source.vocabulary for source in self.case.sources)

    @property
    def is_self(self) -> bool:
        """Whether queries and keys count the positions of one sequence."""
        sides = (self.case.source_at(side[1]) for side in (self.grid.queries, self.grid.keys))
        return self.grid.is_self or (self.is_lone and len({source and source.length for source in sides}) == 1)

    @cached_property
    def asks(self) -> Array:
        """The rows that matter: what a padded query sees is thrown away."""
        return ~self.case.is_padding(*self.grid.queries)

    @cached_property
    def ahead(self) -> Array:
        """How far each key lies after its query; NaN where either is no token, or is padding."""
        asking, asked = self.grid.queries[1], self.grid.keys[1]
        known = (asking >= 0) & (asked >= 0) & self.asks & ~self.case.is_padding(*self.grid.keys)
        return np.where(known, asked % SPAN - asking % SPAN, np.nan)

    def keys_by(self, padding: Padding) -> tuple[Array, Array]:
        """The cells whose key is padding, and those whose key is real."""
        pad, real = (self.case.look_up(padding.source, x, *self.grid.keys) for x in (padding.hidden, ~padding.hidden))
        return pad & self.asks, real & self.asks

    def hides_all(self, cells: Array) -> bool:
        return bool(cells.any() and self.hidden[cells].all())

    def is_causal(self) -> bool:
        """Whether it hides the future and shows some of the rest."""
        return self.is_self and self.hides_all(self.ahead > 0) and not self.hides_all(self.ahead <= 0)

    def hides_the_past(self) -> bool:
        future = self.ahead > 0
        past = (self.ahead < 0) & future.any(1, keepdims=True)  # a row with no future may have no mask
        return self.is_self and self.hides_all(past) and not self.hides_all(future)

    def hides_the_real(self, padding: Padding) -> bool:
        pad, real = self.keys_by(padding)
        return self.hides_all(real & pad.any(1, keepdims=True))

    def has_anothers_length(self, padding: Padding) -> bool:
        """Whether every row hides the padding of some sample, but only some rows hide that of their own."""
        sample, place = self.case.row_of(padding.source, self.grid.keys[0].max(1)), self.grid.keys[1][0]
        columns = self.case.is_of(padding.source, place)
        tables = padding.hidden[:, place[columns] % SPAN]
        shown = ~self.hidden[:, columns]
        fits = shown.astype(np.float32) @ tables.T.astype(np.float32) == 0  # by row and sample
        is_own = fits[np.arange(len(fits)), sample]
        hides_real_keys = self.hidden[self.keys_by(padding)[1] & ~((self.ahead > 0) & self.is_causal())].any()
        return bool(fits.any(1).all() and is_own.any() and not is_own.all() and hides_real_keys)

    def cut_short(self, padding: Padding) -> Array:
        """In causal attention, the real keys that a row hides because it has the length of a shorter sample."""
        queries, keys = self.grid.queries[1], self.grid.keys[1]
        lost: Array = self.hidden & (self.ahead <= 0) & self.keys_by(padding)[1]
        if not (lost.any() and self.is_causal() and self.case.is_of(padding.source, keys).all()):
            return np.zeros_like(lost)
        fits = [(self.hidden == (keys > queries) | each[keys % SPAN]).all(1) for each in padding.hidden]
        return lost if np.any(fits, 0).all() else np.zeros_like(lost)

    def confirms(self, padding: Padding) -> bool:
        """Whether the model treats these positions as padding, rightly or not."""
        pad = self.case.look_up(padding.source, padding.hidden, *self.grid.keys)
        if not (pad & self.asks).any():
            return False
        if self.hides_the_real(padding) or self.hides_the_past() or self.has_anothers_length(padding):
            return True
        if self.is_causal():  # which hides trailing padding from real queries by itself
            return self.hides_all(pad)
        hides_queries = self.is_self and (self.hidden.all(1, keepdims=True) != self.asks).all()
        return bool(hides_queries) or self.hides_all(pad & self.asks)

    def step_that_hides(self, cells: Array) -> Step:
        """The first step that hides one of these cells, else the first that masks at all, else the softmax."""
        biases = self.response.at_zero.items()
        steps = [step for step, bias in biases if (bias[cells & self.hidden] < -SHUT).any()]
        steps += [step for step, bias in biases if (abs(bias) > SHUT).any()]
        return writer(next(iter(steps), self.grid.attention.softmax))

    def weights(self, step: Step) -> Array:
        return self.grid.table(step, values(step))

    def example(self, cells: Array) -> dict[str, object]:
        """Of these cells, the one with the most weight."""
        grid, weights = self.grid, np.nan_to_num(self.weights(self.grid.attention.softmax))
        cell = np.unravel_index(np.where(cells, weights, -1).argmax(), cells.shape)
        share = Phrase("share", share=weights[cell]) if weights[cell] > 5e-4 else Phrase("share-unknown")
        query, key = (int(np.broadcast_to(side[1], cells.shape)[cell]) for side in (grid.queries, grid.keys))
        query, key = (place % SPAN if place >= 0 else "?" for place in (query, key))  # type: ignore[assignment]
        source, label = self.case.source_at(grid.keys[1]), grid.keys[0][cell]
        sample = self.case.row_of(source, label) if source else label
        return {"sample": max(int(sample), 0), "query": query, "key": key, "share": share}


def maskings_of(case: Case) -> list[Masking]:
    """Of the attentions whose axes are right."""
    grids = [grid for grid in case.grids if grid.attention.product not in case.blamed]
    return [Masking(case, grid, response) for grid in grids if (response := case.responses.get(grid))]
