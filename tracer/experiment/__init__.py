"""The one way to run a user's code: again and again, with other inputs or another seed, and leaving nothing behind."""

from .experiment import Experiment, Inputs

__all__ = ["Experiment", "Inputs"]
