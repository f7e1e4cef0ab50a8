"""Vectors and page orders in Redis or Valkey, for replicas on several machines."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from es_rerank import metrics
from es_rerank.errors import Problem
from es_rerank.storage.ledger import Note
from es_rerank.storage.vectors import Entries, checksum

# The number is the format's version.
_PREFIX = b"es_rerank:1:"
_VECTOR, _NOTE = _PREFIX + b"vector:", _PREFIX + b"note:"
_ARRIVALS, _BYTES = _PREFIX + b"arrivals", _PREFIX + b"bytes"
_CHECKSUM_BYTES = 8
_TIMEOUT_SECONDS = 1.0

# `arrivals` lists each entry's size and key, oldest first, and `bytes` is the sum of the sizes.
# The server may evict any key for its own reasons, so neither is trusted to be there.
_PUT = """
local arrivals, bytes, limit, evicted = KEYS[1], KEYS[2], tonumber(ARGV[1]), 0
if redis.call('EXISTS', arrivals) == 0 then redis.call('SET', bytes, 0) end
local used = redis.call('INCRBY', bytes, 0)
for at = 3, #KEYS do
  local value = ARGV[at - 1]
  if redis.call('SET', KEYS[at], value, 'NX') then
    redis.call('RPUSH', arrivals, #value .. ' ' .. KEYS[at])
    used = redis.call('INCRBY', bytes, #value)
  end
end
while used > limit do
  local oldest = redis.call('LPOP', arrivals)
  if not oldest then break end
  local space = string.find(oldest, ' ', 1, true)
  evicted = evicted + redis.call('DEL', string.sub(oldest, space + 1))
  used = redis.call('DECRBY', bytes, string.sub(oldest, 1, space - 1))
end
return evicted
"""


class _Client:
    def __init__(self, url: str) -> None:
        try:
            self._redis: Any = redis.Redis.from_url(
                url,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                # Once, for a connection that the server closed while it lay idle.
                retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
            )
        except ValueError:
            # The value is not repeated, as it may hold a password.
            raise Problem("The setting `redis` must be a URL such as redis://host:6379") from None

    def close(self) -> None:
        self._redis.close()

    def _get(self, prefix: bytes, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        with _as_problem():
            values = self._redis.mget([prefix + key for key in keys]) if keys else []
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}


class RedisVectors(_Client):
    def __init__(self, url: str, max_bytes: int) -> None:
        super().__init__(url)
        self.evicted = 0
        self._max_bytes = max_bytes
        self._put = self._redis.register_script(_PUT)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found = {}
        for key, sealed in self._get(_VECTOR, keys).items():
            if sealed[:_CHECKSUM_BYTES] == checksum(key, value := sealed[_CHECKSUM_BYTES:]):
                found[key] = value
            else:
                with _as_problem():
                    self._redis.delete(_VECTOR + key)
        return found

    def missing(self, keys: Sequence[bytes]) -> set[bytes]:
        with _as_problem(), self._redis.pipeline(transaction=False) as commands:
            for key in keys:
                commands.exists(_VECTOR + key)
            return {key for key, exists in zip(keys, commands.execute(), strict=True) if not exists}

    def put(self, entries: Entries) -> None:
        keys = [_ARRIVALS, _BYTES, *(_VECTOR + key for key, _ in entries)]
        values = [checksum(key, value) + value for key, value in entries]
        with _as_problem():
            evicted = self._put(keys, [self._max_bytes, *values])
        self.evicted += evicted
        metrics.dropped("vectors").inc(evicted)


class RedisLedger(_Client):
    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return self._get(_NOTE, keys)

    def write(self, notes: Sequence[Note]) -> None:
        with _as_problem(), self._redis.pipeline() as commands:
            for key, value, seconds in notes:
                if seconds:
                    commands.set(_NOTE + key, value, px=round(seconds * 1000))
                else:
                    commands.delete(_NOTE + key)
            commands.execute()


@contextmanager
def _as_problem() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        # A pipeline's message quotes the command's bytes before it names the cause.
        cause = str(error).rpartition("caused error: ")[2].rstrip(".")
        raise Problem(f"Cannot use Redis: {cause}.") from None
