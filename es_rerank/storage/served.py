"""The order in which a search's first page was cut, and the form in which it is shared."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from es_rerank.protocol.outcome import Outcome
from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.placement import Ranking

FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class ServedOrder:
    outcome: Outcome
    ranking: Ranking | None = None
    """None where the order was the engine's."""
    identities: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    """A hash for each hit, in the engine's order."""
    engine_scores: Floats = field(default_factory=lambda: np.empty(0))
    served_at: float = field(default_factory=time.time)

    @classmethod
    def of(
        cls, outcome: Outcome, ranking: Ranking, identities: Sequence[str], scores: Floats
    ) -> Self:
        return cls(outcome, ranking, _hashes(identities), scores)

    def applied_to(self, identities: Sequence[str], scores: Floats) -> Ranking | None:
        """The same order for a window that may have changed since; newcomers go last.

        None if most hits are new: the order was then made for someone who sees other documents.
        """
        assert self.ranking
        hashes = _hashes(identities)
        if np.array_equal(hashes, self.identities) and np.array_equal(scores, self.engine_scores):
            return self.ranking
        ranks = {hit: rank for rank, hit in enumerate(self.identities[self.ranking.order].tolist())}
        found = np.array([ranks.get(hit, len(ranks)) for hit in hashes.tolist()])
        if (found == len(ranks)).mean() > 0.5:
            return None
        # The old scores might no longer join the hits beyond the window. The engine's do.
        return Ranking(np.argsort(found, kind="stable"), scores, (), np.empty((len(found), 0)))

    def pack(self) -> bytes:
        shared = _Shared(self.outcome, self.served_at)
        if ranking := self.ranking:
            shared.stages, shared.identities = ranking.stages, self.identities.tobytes()
            columns = [ranking.order, ranking.scores, self.engine_scores, ranking.parts]
            shared.table = np.column_stack(columns).astype("<f8").tobytes()
        return msgspec.msgpack.encode(shared)

    @classmethod
    def unpack(cls, packed: bytes) -> Self | None:
        """None if it is damaged."""
        try:
            shared = msgspec.msgpack.decode(packed, type=_Shared)
            if not len(identities := np.frombuffer(shared.identities, "<u8")):
                return cls(shared.outcome, served_at=shared.served_at)
            table = np.frombuffer(shared.table, "<f8").reshape(-1, 3 + len(shared.stages))
        except (msgspec.DecodeError, ValueError):
            return None
        if not np.array_equal(np.sort(table[:, 0]), np.arange(len(identities))):
            return None
        ranking = Ranking(table[:, 0].astype(np.intp), table[:, 1], shared.stages, table[:, 3:])
        return cls(shared.outcome, ranking, identities, table[:, 2], shared.served_at)


class _Shared(msgspec.Struct):
    outcome: Outcome
    served_at: float
    stages: tuple[str, ...] = ()
    identities: bytes = b""
    table: bytes = b""
    """A row for each rank: the engine's position, the score, the engine's score, the parts."""


def _hashes(identities: Sequence[str]) -> NDArray[np.uint64]:
    """The same in every process, unlike Python's own."""
    hashes = map(xxhash.xxh3_64_intdigest, map(str.encode, identities))
    return np.fromiter(hashes, "<u8", len(identities))
