"""A real engine, a real corpus and the proxy, on this machine."""
