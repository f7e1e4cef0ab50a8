"""The files that `es-rerank train` writes: JSON, versioned, and watched while they serve."""

import logging
import os
import time
from pathlib import Path
from typing import Any, Generic, Literal, Self, TypeVar

import msgspec

_CHECK_SECONDS = 1.0

log = logging.getLogger(__name__)


class ModelFile(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    format: Literal[1]
    version: int
    trained_at: str

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises ValueError with a message that names the file."""
        try:
            return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=cls)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise ValueError(f"cannot read the model {path}: {error}") from None

    @classmethod
    def serving(cls, file: str) -> Self:
        """The newest that could be read from the file. Raises ValueError if none ever could."""
        if (cls, file) not in _watched:
            _watched[cls, file] = _Watched(cls, Path(file).expanduser())
        model: Self = _watched[cls, file].current()
        return model

    def save(self, path: Path) -> None:
        """Each version is also kept under its number. A proxy never sees half a file."""
        data, draft = msgspec.json.format(msgspec.json.encode(self)), Path(f"{path}.{os.getpid()}")
        kept_as(path, self.version).write_bytes(data)
        draft.write_bytes(data)
        draft.replace(path)


def kept_as(path: Path, version: int) -> Path:
    return path.with_suffix(f".v{version}{path.suffix}")


M = TypeVar("M", bound=ModelFile)


class _Watched(Generic[M]):
    def __init__(self, kind: type[M], path: Path) -> None:
        self._path, self._seen = path, _stamp(path)
        self._model, self._next_check = kind.read(path), 0.0

    def current(self) -> M:
        if time.monotonic() > self._next_check:
            self._next_check = time.monotonic() + _CHECK_SECONDS
            if self._seen != (stamp := _stamp(self._path)):
                self._seen = stamp
                try:
                    self._model = self._model.read(self._path)
                    log.info("Version %d of %s is now serving.", self._model.version, self._path)
                except ValueError as error:
                    log.error("Version %d goes on serving: %s", self._model.version, error)
        return self._model


_watched: dict[tuple[type, str], _Watched[Any]] = {}


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        state = path.stat()
    except OSError:
        return None
    return state.st_ino, state.st_size, state.st_mtime_ns
