"""The HTTP server, and its calls to the engine."""
