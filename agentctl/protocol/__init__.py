"""A2A itself, with no I/O: the model, the lifecycle, both wire versions and the stream checks."""
