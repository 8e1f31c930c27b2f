"""A2A as bytes: the codecs of both versions, JSON-RPC and server-sent events."""
