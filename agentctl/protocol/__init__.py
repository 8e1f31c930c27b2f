"""A2A itself, with no I/O: the model and its lifecycle, calls, cards, log entries and the wire."""
