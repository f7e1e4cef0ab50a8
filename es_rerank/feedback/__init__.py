"""Experiments, and what their users did: definitions, decisions and statistics, with no I/O."""
