"""The definitions of the indices that es_rerank makes."""

from pathlib import Path
from typing import Any

import msgspec


def mapping(name: str) -> dict[str, Any]:
    """A file of mappings/, which a wheel carries in this package and a checkout at its top."""
    here = Path(__file__).parent
    folder = here / "definitions" if (here / "definitions").is_dir() else here.parent / "mappings"
    return msgspec.json.decode((folder / f"{name}.json").read_bytes(), type=dict[str, Any])
