"""What we know about torch's operations: how axes carry over, how one cell is computed, and what it costs."""

from .entry import Moved, Use, Wiring, listed
from .lookup import FAULTS, arguments, axes_over, entry_of, has, kind, multiply_adds, wiring
from .products import ADDEND
from .recipes import Recipe, recipe
from .traits import Trait

__all__ = [
    "ADDEND",
    "FAULTS",
    "Moved",
    "Recipe",
    "Trait",
    "Use",
    "Wiring",
    "arguments",
    "axes_over",
    "entry_of",
    "has",
    "kind",
    "listed",
    "multiply_adds",
    "recipe",
    "wiring",
]
