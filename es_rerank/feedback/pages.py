"""A search counts once, with what its user did on all of its pages."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from es_rerank.feedback.impressions import Impression
from es_rerank.protocol.ubi import Event, QueryRecord

Key = tuple[str | None, ...]


class FirstPages:
    """Records must come newest first, so that a later page is met before its first."""

    def __init__(self) -> None:
        self._counted = set[Key]()
        self._later = defaultdict[Key, dict[str | None, Impression]](dict)

    def among(
        self, records: Iterable[QueryRecord], events: Mapping[str | None, Sequence[Event]]
    ) -> list[Impression]:
        firsts = []
        for record in records:
            served, own = record.es_rerank, events.get(record.query_id, ())
            who = served.trial.unit if served.trial else record.client_id
            search = who, served.index, record.user_query
            if served.start:
                if who and own:
                    self._later[search][record.query_id] = Impression.of(record, own)
            elif (sent := (record.query_id, record.client_id)) not in self._counted:
                self._counted.add(sent)
                firsts.append(first := Impression.of(record, own))
                for query_id, later in self._later.pop(search, {}).items():
                    if query_id != record.query_id:
                        first.add_later_page(later)
        return firsts
