"""The mistakes that we can name, a file for each code. Needs no torch."""
