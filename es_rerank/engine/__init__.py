"""Talking to the engine, for the proxy and for the commands."""
