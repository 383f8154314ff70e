"""Comparing two traces: two runs of one model, or two implementations of it."""

from .comparison import diff
from .result import Diff, First, Pair

__all__ = ["Diff", "First", "Pair", "diff"]
