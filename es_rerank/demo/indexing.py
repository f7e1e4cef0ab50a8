"""Loading documents into a new index."""

from collections.abc import Mapping
from typing import Any

import msgspec

from es_rerank.engine.messages import Call, Headers
from es_rerank.engine.upstream import Upstream
from es_rerank.errors import Problem
from es_rerank.mappings import mapping

_BATCH = 1000


def beir_mapping(analyzer: str) -> dict[str, Any]:
    definition = mapping("beir")
    for field in definition["mappings"]["properties"].values():
        field["analyzer"] = analyzer
    return definition


async def create_index(
    engine: Upstream,
    index: str,
    definition: Mapping[str, Any],
    documents: Mapping[str, Any],
    headers: Headers | None = None,
) -> None:
    """`documents` maps ids to sources."""
    lines = [line for id_, doc in documents.items() for line in ({"index": {"_id": id_}}, doc)]
    encoder = msgspec.json.Encoder()

    async def send(method: str, path: str, body: bytes = b"") -> None:
        sent = headers or Headers({"Content-Type": "application/json"})
        reply = await engine.fetch(Call(method, f"/{index}{path}", "", sent, body))
        if reply.status != 200 or msgspec.json.decode(reply.body).get("errors"):
            raise Problem(f"Indexing failed: {reply.body[:500].decode(errors='replace')}")

    await send("PUT", "", encoder.encode(definition))
    for start in range(0, len(lines), 2 * _BATCH):
        await send("POST", "/_bulk", encoder.encode_lines(lines[start : start + 2 * _BATCH]))
    await send("POST", "/_refresh")
