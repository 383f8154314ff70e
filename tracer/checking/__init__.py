"""`trace check`: looks for mistakes in a model with no reference, by reading its graph and by experiment."""

from .examine import examine
from .scenario import check_scenario
from .subject import Subject

__all__ = ["Subject", "check_scenario", "examine"]
