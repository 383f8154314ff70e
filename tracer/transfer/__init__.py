"""Putting one model's weights into another that is written differently."""

from .copying import copy_weights

__all__ = ["copy_weights"]
