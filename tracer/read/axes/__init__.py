"""Axis names, inferred from how each axis is used. docs/axes.md gives the rules as a user meets them."""
