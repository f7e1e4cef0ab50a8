"""`es-rerank demo`."""

import asyncio
import os
import secrets
import sys
import threading
import webbrowser
from contextlib import AsyncExitStack, aclosing
from typing import Any
from urllib.parse import urlencode

import aiohttp
import msgspec
from rich import box
from rich.table import Column, Table
from rich.text import Text

from es_rerank.app import serving
from es_rerank.cli.running import PortOption, console, run
from es_rerank.cli.warm import warm_with_progress
from es_rerank.demo.corpus import docstrings
from es_rerank.demo.indexing import create_index
from es_rerank.engine.upstream import Upstream
from es_rerank.mappings import mapping
from es_rerank.settings import load_settings

INDEX = "docstrings"
QUERIES = (
    "run a shell command and get its output",
    "measure how long a piece of code takes",
    "pick a random item from a list",
)
_SHOWN = 5
_DESKTOPS = {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}


def demo(port: PortOption = None) -> None:
    """Start OpenSearch, index Python's docstrings, and compare results before and after."""
    run(lambda: _demo(port))
    console.print("Stopped. The node and its index are gone.")


async def _demo(port: int | None) -> None:
    from es_rerank.demo.node import install_opensearch, running_node  # Slow to import.

    settings = load_settings(None, os.environ, port=port)
    token = settings.admin_token or secrets.token_urlsafe(12)
    async with AsyncExitStack() as stack:
        console.print("Starting OpenSearch. The first run downloads it, and a JDK.")
        engine = await stack.enter_async_context(running_node(await install_opensearch()))
        settings = msgspec.structs.replace(settings, upstream=engine, workers=1, admin_token=token)
        proxy = (await stack.enter_async_context(serving(settings))).url

        documents = {document["title"]: document for document in docstrings()}
        console.print(f"Indexing {len(documents)} docstrings of Python's standard library.")
        async with aclosing(Upstream(settings)) as upstream:
            await create_index(upstream, INDEX, mapping(INDEX), documents)
        await warm_with_progress(settings, INDEX)

        async with aiohttp.ClientSession(raise_for_status=True) as session:
            for query in QUERIES:
                before, _ = await _search(session, engine, query, settings.window)
                after, outcome = await _search(session, proxy, query, _SHOWN)
                console.print(_side_by_side(query, before, after, outcome))
        fragment = urlencode({"index": INDEX, "query": QUERIES[0], "token": token})
        page = f"{proxy}/_rerank/console#{fragment}"
        console.print(f"\nThe console: {page}", soft_wrap=True)
        # Without a desktop, a text browser would take over the terminal.
        if console.is_terminal and (sys.platform == "darwin" or os.environ.keys() & _DESKTOPS):
            threading.Thread(target=webbrowser.open, args=[page], daemon=True).start()
        console.print(
            f"Serving on {proxy} (OpenSearch itself is on {engine}). Try:\n"
            f"  curl -i '{proxy}/{INDEX}/_search?pretty&size=3&q=read+a+compressed+file'\n"
            "Ctrl-C stops both and cleans up.",
            soft_wrap=True,
        )
        await asyncio.Event().wait()


async def _search(
    session: aiohttp.ClientSession, url: str, query: str, size: int
) -> tuple[list[str], str]:
    body: dict[str, Any] = {
        "query": {"multi_match": {"query": query, "fields": ["title", "text"], "tie_breaker": 0.5}},
        "size": size,
    }
    async with session.post(f"{url}/{INDEX}/_search", json=body) as response:
        hits = (await response.json())["hits"]["hits"]
        return [hit["_id"] for hit in hits], response.headers.get("X-Rerank", "")


def _side_by_side(query: str, before: list[str], after: list[str], outcome: str) -> Table:
    table = Table(
        "",
        Column("Before: OpenSearch", ratio=1),
        Column("After: es_rerank", ratio=1),
        Column("was", justify="right"),
        title=Text(f'\n"{query}"', style="bold"),
        title_justify="left",
        caption=Text(f"X-Rerank: {outcome}", style="dim"),
        caption_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        width=min(console.width, 100),
    )
    for rank, (old, new) in enumerate(zip(before, after, strict=False), start=1):
        was = before.index(new) + 1
        table.add_row(str(rank), old, Text(new, style="green" if was > rank else ""), str(was))
    return table
