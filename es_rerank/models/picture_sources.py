"""Where a picture may come from, and turning it into pixels within limits.

A document's field is not to be trusted: it must not lead the proxy to any other file or host.
"""

import base64
import io
import re
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urljoin

import urllib3
from PIL import Image, ImageOps

MAX_BYTES = 10 * 2**20
MAX_PIXELS = 25_000_000
FETCH_SECONDS = 5.0

_MAX_REDIRECTS = 3
_MAX_NAME_CHARS = 2048
_LARGEST_NEEDED = (512, 512)
# Pillow knows many more, some of them by running other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "AVIF")
_INLINE = re.compile(r"(?:data:[^,]{0,100};base64,)?([A-Za-z0-9+/\r\n]{40,}+={0,2})\s*")
_URL = re.compile(r"https?://", re.IGNORECASE)
# What a server might read as a step out of the prefix's folder.
_ESCAPING = re.compile(r"/\.\.(?:[/;]|$)|[\\\x00-\x1f]|%(?:2e|2f|5c)", re.IGNORECASE)


class Unreachable(Exception):
    """For now. Unlike a picture that is broken, it may do better later."""


@dataclass(frozen=True)
class PictureSources:
    folder: str | None = None
    url_prefixes: tuple[str, ...] = ()

    def reference(self, value: object) -> str:
        """A text that says how to get the picture and changes when it does, or "" for none."""
        if not isinstance(value, str):
            return ""
        if _URL.match(value):
            return f"url:{value}" if self._allows(value) else ""
        with suppress(OSError, ValueError, RuntimeError):
            if self.folder and len(value) <= _MAX_NAME_CHARS:
                path = (self._root / value).resolve()
                if path.is_relative_to(self._root) and path.is_file():
                    state = path.stat()
                    return (
                        f"file:{state.st_size}:{state.st_mtime_ns}:{path.relative_to(self._root)}"
                    )
        inline = _INLINE.fullmatch(value) if len(value) < MAX_BYTES * 1.4 else None
        return f"base64:{inline[1]}" if inline else ""

    def load(self, reference: str) -> Image.Image | None:
        """None if it is broken or past a limit. Raises Unreachable."""
        kind, _, rest = reference.partition(":")
        if kind == "url":
            return _decoded(self._fetch(rest))
        if kind == "base64":
            with suppress(ValueError):
                return _decoded(base64.b64decode(rest + "=="))
            return None
        try:
            with (self._root / rest.split(":", 2)[2]).open("rb") as file:
                return _decoded(file.read(MAX_BYTES + 1))
        except OSError:
            raise Unreachable from None

    def _allows(self, url: str) -> bool:
        """Each prefix ends in a slash, so it fixes the host."""
        if len(url) > _MAX_NAME_CHARS or not url.startswith(self.url_prefixes):
            return False
        return not _ESCAPING.search(unquote(url.partition("?")[0].partition("#")[0]))

    def _fetch(self, url: str) -> bytes:
        give_up = time.monotonic() + FETCH_SECONDS
        for _ in range(_MAX_REDIRECTS + 1):
            try:
                timeout = urllib3.Timeout(total=max(give_up - time.monotonic(), 0.01))
                response = self._pool.request("GET", url, timeout=timeout, preload_content=False)
                with response:
                    if response.status == 200:
                        return _read(response, give_up)
                url = urljoin(url, response.get_redirect_location() or "about:blank")
            except (urllib3.exceptions.HTTPError, ValueError):
                break
            if not self._allows(url):
                break
        raise Unreachable

    @cached_property
    def _root(self) -> Path:
        return Path(self.folder or "").expanduser().resolve()

    @cached_property
    def _pool(self) -> urllib3.PoolManager:
        # With no retries, it follows no redirects of its own accord.
        return urllib3.PoolManager(maxsize=8, retries=False)


def _read(response: urllib3.BaseHTTPResponse, give_up: float) -> bytes:
    data = bytearray()
    assert isinstance(response, urllib3.HTTPResponse)
    while len(data) <= MAX_BYTES and (chunk := response.read1(2**16, decode_content=False)):
        data += chunk
        if time.monotonic() > give_up:
            raise Unreachable
    return bytes(data)


def _decoded(data: bytes) -> Image.Image | None:
    if len(data) > MAX_BYTES:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            opened: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if opened.width * opened.height > MAX_PIXELS:
            return None
        if opened.mode == "I;16":  # Converting would clip it to white.
            opened = opened.point(lambda level: level / 256).convert("L")
        opened.thumbnail(_LARGEST_NEEDED)  # For a JPEG, this also spares most of the decoding.
        upright = ImageOps.exif_transpose(opened).convert("RGBA")
        # What is transparent is shown on white, as a shop would show it.
        return Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert(
            "RGB"
        )
    except Exception:  # Pillow's decoders raise all sorts for a damaged file.
        return None
