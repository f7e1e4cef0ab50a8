"""Failures that the person running a command can put right."""


class Problem(Exception):
    """Its message names the cause and is shown as it is, with no traceback."""
