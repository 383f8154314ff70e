"""What one way of aligning two runs has measured. The rules of `mistakes` are given this."""

from dataclasses import dataclass, field
from functools import cached_property

from .attention import Layers, layers_at
from .divergence import Divergence
from .outputs import Results
from .pairs import Difference, Pair
from .runs import Runs


@dataclass
class Comparison:
    """Rules are written for a fault in `this` run, so each divergence is offered from A's side and then from B's."""

    runs: Runs
    results: Results
    pairs: list[Pair]
    required: list[Pair] = field(default_factory=list)  # without whose values the runs cannot be called the same
    difference: Difference | None = None  # one that shows without any search, such as a failure
    training: Difference | None = None  # the first in the gradients or the updates
    first_pair: Divergence | None = None  # in two runs of one program: the first step that differs
    divergence: Divergence | None = None  # in different code: where the search back from the results ended
    results_agree: bool = False  # in different code

    @property
    def first_pairs(self) -> list[Divergence]:
        return [self.first_pair, self.first_pair.flipped()] if self.first_pair else []

    def divergences(self, even_unfinished: bool = False) -> list[Divergence]:
        """Return the divergence from both sides. Where a run raised, the other may only seem to do more."""
        if self.divergence is None or (self.runs.failed and not even_unfinished):
            return []
        return [self.divergence, self.divergence.flipped()]

    @cached_property
    def layers(self) -> list[Layers]:
        """The attention layers that the divergence leads into, from both sides."""
        found = self.divergence and layers_at(self.divergence)
        return [found, found.flipped()] if found else []

    @property
    def same_products(self) -> list[Layers]:
        """The `layers`, if their products Q Kᵀ agree but for a factor. Only then can masks and weights be compared."""
        return [each for each in self.layers if each.products_agree]

    @property
    def other_products(self) -> list[Layers]:
        """The `layers`, if their products differ and their queries and keys can be read."""
        return [each for each in self.layers if not each.products_agree and each.operands]
