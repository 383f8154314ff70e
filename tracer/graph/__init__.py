"""Walks over a trace's graph. Every other folder goes through these."""

from .walks import ancestors, between, chain, descendants, operands, reach, skip_views

__all__ = ["ancestors", "between", "chain", "descendants", "operands", "reach", "skip_views"]
