"""Aligning two traces and measuring where they diverge. Naming the cause is left to `mistakes`."""

from .attention import Layers
from .by_value import Side
from .comparison import Comparison
from .divergence import Branch, Divergence
from .measure import Gap, read
from .pairs import Difference, Pair, agrees, compare
from .runs import Runs

__all__ = [
    "Branch",
    "Comparison",
    "Difference",
    "Divergence",
    "Gap",
    "Layers",
    "Pair",
    "Runs",
    "Side",
    "agrees",
    "compare",
    "read",
]
