"""`trace check` and `tracer.check`: they give a model to the rules in `mistakes/`, with no reference."""

from ..mistakes.case import Assumptions
from .examine import check, examine
from .scenario import check_scenario

__all__ = ["Assumptions", "check", "check_scenario", "examine"]
