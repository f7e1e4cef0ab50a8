"""The HTTP server: where requests come in, and the endpoints that are its own."""
