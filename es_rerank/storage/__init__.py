"""What the proxy keeps between searches."""
