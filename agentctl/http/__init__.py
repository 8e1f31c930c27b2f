"""The agent on HTTP: the ASGI app, its guards, auth and push notifications."""
