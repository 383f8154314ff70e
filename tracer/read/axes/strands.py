"""The former names of `factors`, until read/attention.py has the new ones."""

from .factors import Factor as Strand
from .factors import Layout
from .factors import factors_of as strands_of

__all__ = ["Layout", "Strand", "strands_of"]
