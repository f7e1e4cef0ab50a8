"""The search protocol of both engines, as pure functions over bytes: no I/O."""
