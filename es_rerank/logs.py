"""Logs as text for people, or as one JSON object a line.

A log that nobody reads must not stop a search, so lines wait in a queue and are dropped if it
fills. An exception is logged without its message, which may quote a query or a document.
"""

import atexit
import json
import logging
import queue
import sys
import threading
import traceback
from datetime import UTC, datetime
from typing import Literal

from es_rerank import metrics

LogFormat = Literal["auto", "text", "json"]

_MAX_WAITING = 10_000
_STANDARD_FIELDS = frozenset(logging.makeLogRecord({}).__dict__) | {"message", "asctime"}


class _Text(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")

    def formatException(self, info: "logging._SysExcInfoType") -> str:
        kind, _, trace = info
        frames = "".join(traceback.format_tb(trace))
        return f"Traceback (most recent call last):\n{frames}{kind.__name__ if kind else ''}"


class _Json(_Text):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat("T", "milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage(),
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
        }
        entry |= {k: v for k, v in record.__dict__.items() if k not in _STANDARD_FIELDS}
        return json.dumps({k: v for k, v in entry.items() if v is not None}, default=str)


class _NeverBlocking(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._lines = queue.Queue[str | None](_MAX_WAITING)
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()
        atexit.register(self.close)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._lines.put_nowait(self.format(record))
        except queue.Full:
            metrics.dropped("log").inc()

    def close(self) -> None:
        """Gives the last lines a moment."""
        if not self._lines.full():
            self._lines.put(None)
            self._writer.join(1)

    def _write(self) -> None:
        # Not sys.stderr, whose lock a blocked thread would still hold when Python exits.
        with open(sys.stderr.fileno(), "wb", buffering=0, closefd=False) as output:
            while (line := self._lines.get()) is not None:
                try:
                    output.write(f"{line}\n".encode(errors="backslashreplace"))
                except OSError:
                    metrics.dropped("log").inc()


def configure_logs(style: LogFormat, *, is_server: bool = False) -> None:
    is_json = style == "json" or (style == "auto" and not sys.stderr.isatty())
    handler = _NeverBlocking() if is_server else logging.StreamHandler()
    handler.setFormatter(_Json() if is_json else _Text())
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.getLogger("es_rerank").setLevel(logging.INFO)
