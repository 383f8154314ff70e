"""The offline page: Python packs a trace into one HTML file, and the modules in assets/ draw it."""
