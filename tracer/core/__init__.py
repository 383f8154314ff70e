"""The trace itself: its steps, their graph, their values and the file that holds them. Needs no torch."""
