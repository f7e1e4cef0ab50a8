"""What the engine says that it has written."""

import msgspec


class _Result(msgspec.Struct):
    index: str = msgspec.field(name="_index", default="")
    id: str | None = msgspec.field(name="_id", default=None)
    result: str = ""


class _Receipt(_Result):
    """Of one document, or of a `_bulk`."""

    items: list[dict[str, _Result]] = []


def written_ids(answer: bytes) -> dict[str, list[str]]:
    """The ids of the documents that were created or changed, by index."""
    receipt = msgspec.json.decode(answer, type=_Receipt)
    written: dict[str, list[str]] = {}
    for each in (receipt, *(result for item in receipt.items for result in item.values())):
        if each.id and each.result in ("created", "updated"):
            written.setdefault(each.index, []).append(each.id)
    return written
