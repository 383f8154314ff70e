"""What we know of each kind of operation."""
