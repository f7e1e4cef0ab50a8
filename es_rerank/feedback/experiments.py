"""What an experiment is, where it stands, and who gets which of its variants."""

import hashlib
from itertools import accumulate, pairwise
from typing import Annotated, Literal, NamedTuple

import msgspec

from es_rerank.protocol.ubi import Trial

Metric = Literal["ctr", "mrr", "session_depth", "dwell_s", "conversion", "latency_ms", "degraded"]
Status = Literal["running", "paused", "rolled_back", "complete"]

Amount = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]
Two = Annotated[tuple[str, ...], msgspec.Meta(min_length=2, max_length=2)]


class Change(msgspec.Struct, frozen=True):
    at: float
    what: str


class State(msgspec.Struct, frozen=True):
    """It lives in the engine, so that every replica has the same, also after a restart."""

    status: Status = "running"
    phase: int = 0
    """Each has its own split, and so is judged on its own."""
    since: float = 0
    step: int = 0
    value: float | None = None
    checked_at: float = 0
    history: tuple[Change, ...] = ()
    format: Literal[1] = 1


class Variant(NamedTuple):
    pipeline: str
    share: float
    value: float | None = None
    """Of the parameter that is being tuned."""


class _Experiment(
    msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag=str.lower
):
    index: str = "*"
    unit: Literal["user", "session"] = "user"
    salt: str = ""
    cycle_days: Amount = 7

    def variants(self, state: State) -> list[Variant]:
        """The first is the control. A user's lot falls into their shares from the last back."""
        raise NotImplementedError

    def identity(self) -> object:
        """What cannot change without making it another experiment."""
        return self.variants(State())

    def run_named(self, name: str) -> str:
        defining = [self.__struct_config__.tag, self.unit, self.salt, self.identity()]
        return f"{name}-{hashlib.sha256(msgspec.json.encode(defining)).hexdigest()[:8]}"

    def assign(self, run: str, state: State, unit: str) -> tuple[Variant, Trial]:
        """It depends on nothing but its arguments, so it is the same on every replica."""
        digest = hashlib.sha256(f"{run}\0{unit}".encode(errors="replace")).digest()
        lot, variants = self._lot(digest, state), self.variants(state)
        # From the back, so that those who have a rollout's new pipeline keep it as it widens.
        ends = accumulate(variant.share for variant in reversed(variants))
        number = len(variants) - 1 - min(sum(end <= lot for end in ends), len(variants) - 1)
        variant = variants[number]
        label = variant.pipeline if variant.value is None else f"{variant.value:g}"
        sample = _fraction(digest[8:])
        return variant, Trial(
            run, state.phase, number, label, variant.share, digest[16:].hex(), sample
        )

    def _lot(self, digest: bytes, state: State) -> float:
        return _fraction(digest)


class Split(_Experiment, frozen=True):
    pipelines: Annotated[tuple[str, ...], msgspec.Meta(min_length=2, max_length=10)]
    weights: tuple[Positive, ...] = ()

    def __post_init__(self) -> None:
        if len(self.weights) not in (0, len(self.pipelines)):
            raise ValueError("there must be one weight for each pipeline")

    def variants(self, state: State) -> list[Variant]:
        weights = self.weights or (1,) * len(self.pipelines)
        return [Variant(p, w / sum(weights)) for p, w in zip(self.pipelines, weights, strict=True)]


class Interleave(_Experiment, frozen=True):
    pipelines: Two

    def variants(self, state: State) -> list[Variant]:
        return [Variant(" + ".join(self.pipelines), 1)]


class Steered(_Experiment, frozen=True, kw_only=True):
    """One that the proxy moves on by itself."""

    check_seconds: Positive = 60
    min_users: Annotated[int, msgspec.Meta(ge=1)] = 200


class Rollout(Steered, frozen=True):
    pipelines: Two
    steps: Annotated[tuple[Share, ...], msgspec.Meta(min_length=1)] = (0.05, 0.2, 0.5, 1)
    step_hours: Amount = 24
    guards: dict[Metric, Amount] = msgspec.field(
        default_factory=lambda: {
            "ctr": 0,
            "mrr": 0,
            "conversion": 0,
            "degraded": 0.1,
            "latency_ms": 500,
        }
    )
    """By how much each metric may get worse."""

    def __post_init__(self) -> None:
        if any(earlier >= later for earlier, later in pairwise(self.steps)):
            raise ValueError("steps must rise")

    def identity(self) -> object:
        return self.pipelines, self.steps

    def variants(self, state: State) -> list[Variant]:
        share = self.steps[state.step]
        return [Variant(self.pipelines[0], 1 - share), Variant(self.pipelines[1], share)]


class Tune(Steered, frozen=True):
    pipeline: str
    parameter: str
    start: float
    bounds: tuple[float, float]
    step: Positive
    metric: Metric = "mrr"
    cooldown_hours: Amount = 24

    def __post_init__(self) -> None:
        if not self.bounds[0] <= self.start <= self.bounds[1]:
            raise ValueError("start must be within the bounds")

    @property
    def pipelines(self) -> tuple[str, ...]:
        return (self.pipeline,)

    def identity(self) -> object:
        return self.pipeline, self.parameter, self.start, self.bounds, self.step

    def variants(self, state: State) -> list[Variant]:
        """The value so far, and its neighbours within the bounds."""
        value, (low, high) = self.start if state.value is None else state.value, self.bounds
        near = (round(value + sign * self.step, 9) for sign in (-1, 1))
        values = [value, *(each for each in near if low <= each <= high)]
        return [Variant(self.pipeline, 1 / len(values), each) for each in values]

    def _lot(self, digest: bytes, state: State) -> float:
        """Dealt afresh after each move, or a lucky group would win again and again."""
        return _fraction(hashlib.sha256(digest + b"%d" % state.phase).digest())


Experiment = Split | Interleave | Rollout | Tune


def _fraction(digest: bytes) -> float:
    return int.from_bytes(digest[:6]) / 2**48
