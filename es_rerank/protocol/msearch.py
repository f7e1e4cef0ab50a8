"""The NDJSON body of an `_msearch`: a header line and a body line for each search."""

from collections.abc import Iterable
from dataclasses import dataclass

from es_rerank.protocol.body import as_list, read_body
from es_rerank.protocol.limits import check_search_count
from es_rerank.protocol.media import require_readable_size
from es_rerank.protocol.outcome import skipped

MAX_WIDENED = 200
"""Each search brings a window of hits into memory, so a longer `_msearch` is not widened."""


@dataclass(frozen=True, slots=True)
class Item:
    header: bytes
    body: bytes

    def target(self, default_index: str) -> tuple[str, dict[str, str]]:
        """The index expression, and the header's other options as if they were URL parameters."""
        options = read_body(self.header.strip()).values
        params = {name: ",".join(map(str, as_list(value))) for name, value in options.items()}
        return params.pop("index", "") or params.pop("indices", "") or default_index, params


def split_items(data: bytes) -> tuple[bytes, list[Item]]:
    """The items, and what stands before them: OpenSearch skips a blank first line."""
    check_search_count(data)
    require_readable_size(data)
    *lines, unterminated = data.split(b"\n")
    if len(lines) % 2 and not lines[-1].strip():
        lines.pop()  # The engines ignore a blank last line.
    lead = b"\n" if len(lines) % 2 and not lines[0] else b""
    lines = lines[len(lead) :]
    if unterminated or not lines or len(lines) % 2:
        raise skipped("unreadable_body")
    return lead, [Item(*pair) for pair in zip(lines[::2], lines[1::2], strict=True)]


def join_items(lead: bytes, items: Iterable[Item]) -> bytes:
    return lead + b"".join(item.header + b"\n" + item.body + b"\n" for item in items)
