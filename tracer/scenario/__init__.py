"""Scenario files: their schema, and reading them with errors that name the line. Needs no torch."""
