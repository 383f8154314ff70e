"""Aligning two traces and measuring where they diverge. Naming the cause is left to `mistakes`."""
