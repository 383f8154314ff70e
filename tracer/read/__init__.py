"""What a trace means: its axes, attention, norms, tokens and arithmetic. Needs no model and no torch."""
