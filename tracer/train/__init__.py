"""`trace train`: sentence pairs, the training loop, the held-out score and the checkpoint."""
