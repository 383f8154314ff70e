"""Candidates for attention: products of two computed tensors, with the softmax and weighted sums that follow them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ...core.step import Step
from .factors import Factor, Layout, factors_of


class Side(NamedTuple):
    """The queries, keys or values of a candidate, with their factors sorted by use."""

    step: Step
    axis: int  # along which the rows or columns of the scores lie; for the values, the axis that is summed over
    inner: list[Factor]  # summed over; for the values, their features
    outer: list[Factor]  # of all its other axes
    positions: list[Factor]  # the factors of `axis` that are not features


class WeightedSum(NamedTuple):
    """The second product of attention: weights times values."""

    context: Step
    weights: Step
    values: Side


@dataclass
class Candidate:
    """A product of two computed tensors, which may be a table of scores.

    Its rows and its columns get factors of their own, because in self-attention both count the same positions.
    """

    product: Step
    query: Side
    key: Side
    query_factors: list[Factor] = field(default_factory=list)  # of the product's rows
    key_factors: list[Factor] = field(default_factory=list)  # of its columns
    normalised: bool = False  # a softmax follows
    sums: list[WeightedSum] = field(default_factory=list)

    @property
    def sides(self) -> list[Side]:
        return [self.query, self.key, *(weighted.values for weighted in self.sums)]


class ScorePath(NamedTuple):
    """How a tensor descends from a candidate's product."""

    candidate: Candidate
    before: Step | None  # the operand through which it does
    normalised: bool  # a softmax lies on the way


def is_feature(factor: Factor, inner: list[Factor]) -> bool:
    """Return whether a factor comes from a layer's outputs, or from the same axis as those that a product sums over."""
    return factor.root.learned or any(factor.root is other.root for other in inner)


def side_of(step: Step, layout: Layout, free: list[int], inner: list[int]) -> Side:
    """Sort an operand's factors. The positions lie along the last of the `free` axes that holds more than heads."""
    features = factors_of(layout[axis] for axis in inner)
    axis = next((axis for axis in reversed(free) if not all(is_feature(f, features) for f in layout[axis])), free[-1])
    roots = {factor.root for factor in features}  # heads that are folded in among the positions come from these
    positions = [factor for factor in layout[axis] if factor.root not in roots] or list(layout[axis])
    outer = factors_of(layout[other] for other in range(len(layout)) if other not in inner)
    return Side(step, axis, features, [factor for factor in outer if factor not in positions], positions)
