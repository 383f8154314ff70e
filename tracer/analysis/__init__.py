"""Questions answered from a trace alone, with no model and no torch."""
