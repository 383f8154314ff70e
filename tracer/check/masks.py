"""That each attention hides what the scenario, or the model's own other masks, say should be hidden."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..analysis.findings import Phrase, Verdict
from ..analysis.nan_origin import place
from ..core.step import Step
from ..core.values import Array
from .case import Case
from .grid import Grid, Response
from .owners import SPAN, weights_operand
from .padding import Padding
from .replay import between, kind, upstream, values
from .sources import Source


@dataclass(eq=False)
class Masking:
    """One attention's masks, against the tokens of its rows and columns."""

    case: Case
    grid: Grid
    response: Response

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

    @property
    def is_causal(self) -> bool:
        """Whether it hides the future and shows some of the rest."""
        future, hidden = self.ahead > 0, self.response.hidden
        return bool(self.grid.is_self and future.any() and hidden[future].all() and not hidden[self.ahead <= 0].all())

    def padded(self, padding: Padding) -> tuple[Array, Array]:
        """The cells whose key is padding, and those whose key is real."""
        tables = (padding.hidden, ~padding.hidden)
        pad, real = (self.case.look_up(padding.source, table, *self.grid.keys) & self.asks for table in tables)
        return pad, real

    def hides_the_real(self, padding: Padding) -> bool:
        pad, real = self.padded(padding)
        rows = pad.any(1, keepdims=True)
        return bool(rows.any() and self.response.hidden[real & rows].all())

    def has_anothers_length(self, padding: Padding) -> bool:
        """Whether heads of one sample hide different keys, and each hides at least the padding of some sample."""
        pad, real = self.padded(padding)
        sample, position = self.grid.keys[0].max(1), self.grid.keys[1][0]
        columns = self.case.is_of(padding.source, position)
        patterns, rows = np.unique(self.response.hidden[:, columns], axis=0, return_inverse=True)
        tables = padding.hidden[:, position[columns] % SPAN]
        fits = (patterns[:, None] | ~tables).all(2)[rows.reshape(-1)]  # by row and sample
        is_exact = (patterns[:, None] == tables).all(2)[:, tables.any(1)].any()
        is_own = fits[np.arange(len(fits)), sample]
        takes_real = self.response.hidden[real & ~(self.ahead > 0)].any()
        return bool(fits.any(1).all() and not is_own.all() and is_own[pad.any(1)].any() and (is_exact or takes_real))

    def confirms(self, padding: Padding) -> bool:
        """Whether the model uses this input as padding, rightly or not."""
        pad, _ = self.padded(padding)
        if not pad.any():
            return False
        blind, asking = self.response.hidden.all(1), self.case.is_padding(*self.grid.queries)[:, 0]
        hides_queries = self.grid.is_self and (blind == asking).all()
        hides_keys = self.response.hidden[pad].all() and not (self.is_causal and not self._hides_pads_from_all(padding))
        return bool(hides_keys or hides_queries or self.hides_the_real(padding) or self.has_anothers_length(padding))

    def _hides_pads_from_all(self, padding: Padding) -> bool:
        return bool(self.response.hidden[self.case.look_up(padding.source, padding.hidden, *self.grid.keys)].all())

    @property
    def mask_step(self) -> Step:
        """The first step that hides a cell; the softmax if none does."""
        hidden = self.response.hidden
        steps = (step for step, bias in self.response.at_zero.items() if (abs(bias) > 20).any() and hidden.any())
        return next(steps, self.grid.attention.softmax)

    def step_of(self, cells: Array) -> Step:
        """The first step that hides one of these cells."""
        return next((step for step, bias in self.response.at_zero.items() if (bias[cells] < -20).any()), self.mask_step)

    def example(self, cells: Array) -> dict[str, object]:
        """Of these cells, the one with the most weight."""
        grid, softmax = self.grid, self.grid.attention.softmax
        weights = np.nan_to_num(grid.table(softmax, values(softmax)))
        cell = np.unravel_index(np.where(cells, weights, -1).argmax(), cells.shape)
        share = Phrase("share", share=weights[cell]) if weights[cell] > 0 else Phrase("share-unknown")
        query, key = (int(np.broadcast_to(side[1], cells.shape)[cell]) % SPAN for side in (grid.queries, grid.keys))
        return {"sample": int(grid.keys[0][cell]), "query": query, "key": key, "share": share}

    def ineffective(self) -> Verdict | None:
        response, grid, before = self.response, self.grid, np.zeros(1)
        kept = (response.slope == 0) & response.reachable & (response.slope != 0).any(1, keepdims=True)
        for step, bias in response.at_zero.items():
            sides = grid.sides(step)
            if kept.any() and (kind(step) == "mask" or (step.op == "mul" and any(side.size > 1 for side in sides))):
                if (
                    response.at_zero[step][kept].max() < 20
                    and (response.at_zero[step][kept] == response.bias[kept]).all()
                ):
                    phrase = Phrase("filled", fill=float(bias[kept].max()), **self.example(kept))
                    return Verdict("finding", "mask-ineffective", phrase, step)
            elif sides and not any(side in self.case.learned for side in sides):
                with np.errstate(invalid="ignore"):
                    added = (bias - before)[~response.hidden]
                amounts = set(np.unique(added).tolist())
                most = {0, 1, 2} if bias.shape[1] > 3 else {0, 1}
                if len(amounts) > 1 and (amounts <= most or amounts == {0, -1}):
                    return Verdict("finding", "mask-ineffective", Phrase("added"), step)
            before = bias
        return self._discarded()

    def _discarded(self) -> Verdict | None:
        """`scores.masked_fill(…)` on a line of its own."""
        consumers, softmax = self.case.trace.consumers, self.grid.attention.softmax
        for step in (reader for each in self.grid.path for reader in consumers(each)):
            is_unused = not consumers(step) and step not in self.case.outputs and step.index < softmax.index
            if step.op == "masked_fill" and is_unused and not step.variable:
                return Verdict("finding", "mask-ineffective", Phrase("discarded"), step, Phrase("mend.discarded"))
        return None

    def inverted(self, has_causal_twin: bool) -> Verdict | None:
        hidden, past = self.response.hidden, self.ahead < 0
        for padding in self.case.paddings:
            if self.hides_the_real(padding):
                step = self.step_of(self.padded(padding)[1] & ~(self.ahead > 0))
                return Verdict(
                    "finding", "mask-inverted", Phrase("inverted", what=Phrase("real", name=padding.source.name)), step
                )
        if self.grid.is_self and past.any() and hidden[past].all() and not hidden[self.ahead > 0].all():
            is_backward_on_purpose = has_causal_twin and not hidden[self.ahead == 0].any()
            if not is_backward_on_purpose:
                return Verdict("finding", "mask-inverted", Phrase("inverted", what=Phrase("past")), self.step_of(past))
        return None

    def blind(self) -> Verdict | None:
        """A real query that may see no key. Where that makes a NaN, the NaN's origin says so."""
        grid, hidden = self.grid, self.response.hidden
        rows = hidden.all(1, keepdims=True) & self.asks & (grid.queries[1] >= 0)
        own = self.ahead == 0
        if not (rows.any() and grid.is_self and own.any() and hidden[own].all()):
            return None
        example, step = self.example(rows & hidden), self.step_of(own)
        weights = grid.table(grid.attention.weights, values(grid.attention.weights))
        if (weights[rows & (self.ahead > 0)] > 0).any():
            return Verdict("finding", "future-leak", Phrase("blind-spread", **example), step, Phrase("mend.blind"))
        return Verdict("finding", "non-finite", Phrase("blind", **example), step, Phrase("mend.blind"))

    def leak(self, cells: Array, code: str, why: Phrase, padding: Padding | None = None) -> Verdict | None:
        """If any of these cells can get weight."""
        attention, open_cells = self.grid.attention, cells & self.response.reachable
        if not open_cells.any():
            return None
        operand = weights_operand(attention)
        later = between(attention.softmax, operand)
        is_masked_late = later and not self.grid.table(operand, values(operand))[open_cells].any()
        if is_masked_late and any(step.op == "div" for step in later):
            return None  # and the rows sum to 1 again
        step, how = attention.softmax, "unmasked"
        if is_masked_late:
            step, how = next((each for each in later if kind(each) == "mask" or each.op == "mul"), step), "late"
        elif padding and self.has_anothers_length(padding):
            step, how = self._tiling(padding) or self.mask_step, "tiled"
        elif self.response.hidden[cells].any():
            step, how = self.step_of(cells), "partly"
        what = Phrase("padded-key" if padding else "later-key", **self.example(open_cells))
        mend = Phrase(f"mend.{how}") if how in ("late", "tiled") else Phrase("mend.padding") if padding else None
        return Verdict("finding", code, Phrase(f"leak.{how}", what=what, why=why), step, mend)

    def _tiling(self, padding: Padding) -> Step | None:
        """The step that copies the lengths or the mask once for each head."""
        origin = self.case.input_step(padding.by if isinstance(padding.by, str) else padding.source.name)
        masks = [mask.operand for mask in self.grid.attention.masks]
        steps = upstream(masks, lambda step: step not in self.case.learned)
        spreading = [step for step in steps if step.op in ("repeat", "tile") and step in self.case.given and origin]
        return next((step for step in spreading if step.shape[0] > step.sources[0].shape[0]), None)


def maskings_of(case: Case) -> list[Masking]:
    grids = [grid for grid in case.grids if grid.attention.product not in case.blamed]
    return [Masking(case, grid, response) for grid in grids if (response := case.response(grid))]


def causal_streams(maskings: list[Masking]) -> dict[str, Phrase]:
    """By the name of a step at which a stream begins: the evidence that the model means it to be causal."""
    causal = [masking for masking in reversed(maskings) if masking.is_causal]
    return {
        start.name: Phrase("why.own-causal", place=place(masking.mask_step))
        for masking in causal
        for start in masking.grid.stream
    }


def why_padded(padding: Padding) -> Phrase:
    key = "declared-padding" if padding.is_declared else "own-pad-id" if padding.form == "id" else "own-padding"
    return Phrase(f"why.{key}", name=padding.source.name, by=padding.by)


def _future(masking: Masking, declared: list[Source], own: dict[str, Phrase]) -> tuple[Array, Phrase] | None:
    """The cells that must be hidden because they lie ahead, and who says so."""
    case, grid = masking.case, masking.grid
    for source in declared:
        is_key, is_query = (case.is_of(source, side[1]) for side in (grid.keys, grid.queries))
        is_lone = len(case.grids) == 1 and source.vocabulary == 0  # queries and keys are inputs of their own
        if (cells := (masking.ahead > 0) & (is_key | is_query if is_lone else is_key & is_query)).any():
            return cells, Phrase("why.declared-causal", name=source.name)
    why = next((own[start.name] for start in grid.stream if start.name in own), None)
    return (masking.ahead > 0, why) if why and grid.is_self else None


def check_masks(case: Case, maskings: list[Masking], own: dict[str, Phrase]) -> Iterator[Verdict]:
    declared = [source for source in case.sources if not set(source.names).isdisjoint(case.subject.causal)]
    for masking in maskings:
        has_twin = any(start.name in own for start in masking.grid.stream)
        fault = masking.ineffective() or masking.inverted(has_twin) or masking.blind()
        if fault:
            case.blamed.add(masking.grid.attention.product)
            yield fault
            continue
        if masking.response.hidden.any():
            yield Verdict("passed", "mask-inverted", Phrase("pass.mask-direction"))
            yield Verdict("passed", "mask-ineffective", Phrase("pass.mask-effect"))
        future = _future(masking, declared, own)
        leaks = [masking.leak(future[0], "future-leak", future[1])] if future else []
        leaks += [
            masking.leak(masking.padded(each)[0], "padding-leak", why_padded(each), each) for each in case.paddings
        ]
        for leak in filter(None, leaks):
            case.blamed.add(masking.grid.attention.softmax)
            yield leak
