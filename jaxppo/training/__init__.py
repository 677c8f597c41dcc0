"""A run with a directory: the loop, observed by a checkpointer, a logger and a validator.

`launch` takes a request through `planning` and `requirements` to `driver`, which steps each `Run`.
"""
