"""The benchmark on a GPU. It needs no network: weights are random, and shapes are the real ones."""
