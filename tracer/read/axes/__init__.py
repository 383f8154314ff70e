"""Axis names, inferred from how each axis is used. docs/axes.md gives the rules as a user meets them.

An axis gets its name in four stages, which `naming.name_axes` runs:

1. `flow` writes every axis as a product of factors (`factors`, `reshapes`), as einops does in `b t (h d)`, and links
   the factors that an operation uses as one. It also notes the products that may be attention (`candidates`).
2. `given` and `rules` name a factor where the user or its use shows what it counts. The name spreads along the links.
3. `scrambles` looks for reshapes that stand where a transpose was needed. If it finds any, the first two stages run
   again with no link across them.
4. `naming` writes on each step the names of its axes' factors.
"""
