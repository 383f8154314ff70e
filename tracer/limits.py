"""The sizes past which input is refused at once. docs/limits.md states each of them."""

INDEX_BYTES = 256 * 2**20  # of a trace file's index
VIEW_ELEMENTS = 2**34  # of one value in a trace file
