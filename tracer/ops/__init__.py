"""What we know about torch's operations: how axes carry over, how one cell is computed, and what it costs."""

from .kinds import Kind, Moved, Use, Wiring
from .lookup import FAULTS, arguments, axes_over, has, kind, kind_of, multiply_adds, wiring
from .products import ADDEND
from .recipes import Recipe, recipe
from .traits import Trait

__all__ = [
    "ADDEND",
    "FAULTS",
    "Kind",
    "Moved",
    "Recipe",
    "Trait",
    "Use",
    "Wiring",
    "arguments",
    "axes_over",
    "has",
    "kind",
    "kind_of",
    "multiply_adds",
    "recipe",
    "wiring",
]
