"""Loading documents into a new index."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from es_rerank.errors import Problem

_BATCH = 1000


def mapping(name: str) -> dict[str, Any]:
    """A file of mappings/, which a wheel carries in this package and a checkout at its top."""
    here = Path(__file__).parent
    folder = here / "mappings" if (here / "mappings").is_dir() else here.parents[1] / "mappings"
    return msgspec.json.decode((folder / f"{name}.json").read_bytes(), type=dict[str, Any])


async def create_index(
    index_url: str, definition: Mapping[str, Any], documents: Mapping[str, Any]
) -> None:
    """`documents` maps ids to sources."""
    lines = [line for id_, doc in documents.items() for line in ({"index": {"_id": id_}}, doc)]
    encoder = msgspec.json.Encoder()
    async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as session:

        async def send(method: str, path: str, body: bytes | None = None) -> None:
            async with session.request(method, index_url + path, data=body) as response:
                if not response.ok or (await response.json()).get("errors"):
                    raise Problem(f"Indexing failed: {(await response.text())[:500]}")

        await send("PUT", "", encoder.encode(definition))
        for start in range(0, len(lines), 2 * _BATCH):
            await send("POST", "/_bulk", encoder.encode_lines(lines[start : start + 2 * _BATCH]))
        await send("POST", "/_refresh")
