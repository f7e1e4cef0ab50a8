"""What decides how a search is ranked, beside its options and the settings."""

import msgspec


class Wishes(msgspec.Struct):
    """What OpenSearch's own extensions asked for."""

    query: str | None = None
    window: int | None = None
    lambda_: float | None = None
    vector_field: str | None = None


class Assignment(msgspec.Struct):
    """What an experiment has decided for a search."""

    pipeline: str
    parameter: str | None = None
    value: float | None = None
    rival: str | None = None
    """A pipeline to interleave with, by the toss of a coin with this `seed`."""
    seed: str = ""
    teams: list[int] = []
    """It is filled in with who picked each hit: the rival is 0."""
