"""A run read as sequences of tokens: which token each cell belongs to, the padding, the masks and the positions."""
