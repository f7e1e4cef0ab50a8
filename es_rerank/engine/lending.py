"""Making sure that the proxy's client certificate opens the door, but is nobody.

If the engine took it for a user, any caller without credentials would be that user.
"""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from es_rerank.engine.messages import Reply
from es_rerank.protocol.body import UNREADABLE
from es_rerank.protocol.errors import HttpError

_WHO_AM_I = ("/_security/_authenticate", "/_plugins/_security/authinfo")
_ANONYMOUS = ("anonymous", "opendistro_security_anonymous")
_TRUSTED_SECONDS = 60


class CertificateIsAUser(HttpError):
    def __init__(self) -> None:
        super().__init__(
            502,
            "upstream_exception",
            "The engine takes es_rerank's upstream_cert for a user, whose rights every caller "
            "would get. Use a certificate that none of the engine's realms accepts.",
        )


class NotVetted(Exception):
    """The node is in no state to say, so nothing may be sent to it."""


class _User(msgspec.Struct):
    username: str = ""
    authentication_type: str = ""
    user_name: str = ""


class LendingGuard:
    def __init__(self, get: Callable[[str, str], Awaitable[Reply]]) -> None:
        """get(address, path) asks a node with the certificate, and with no other credentials."""
        self._get = get
        self._trusted_until: dict[str, float] = {}

    async def vet(self, address: str) -> None:
        if time.monotonic() < self._trusted_until.get(address, 0):
            return
        for path in _WHO_AM_I:
            reply = await self._get(address, path)
            if reply.status == 429 or reply.status >= 500:
                if address in self._trusted_until:
                    return
                raise NotVetted
            if reply.status == 200 and _is_somebody(reply.body):
                self._trusted_until.pop(address, None)
                raise CertificateIsAUser
        self._trusted_until[address] = time.monotonic() + _TRUSTED_SECONDS


def _is_somebody(answer: bytes) -> bool:
    with suppress(*UNREADABLE):
        user = msgspec.json.decode(answer, type=_User)
        is_anonymous = user.authentication_type in _ANONYMOUS or user.user_name in _ANONYMOUS
        return bool(user.username or user.user_name) and not is_anonymous
    return False
