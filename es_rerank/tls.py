"""TLS towards callers and towards the engine."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from es_rerank.errors import Problem
from es_rerank.settings import Settings


def listening_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    load_certificate(context, settings)
    if settings.tls_client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
        with _reading("tls_client_ca", settings.tls_client_ca):
            context.load_verify_locations(settings.tls_client_ca)
    return context


def load_certificate(context: ssl.SSLContext, settings: Settings) -> None:
    assert settings.tls_cert
    with _reading("tls_cert and its key", settings.tls_cert):
        # With no password at all, OpenSSL would ask the terminal for one.
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")


def upstream_context(settings: Settings) -> ssl.SSLContext | bool:
    if not (settings.upstream_ca or settings.upstream_cert):
        return True
    with _reading("upstream_ca", settings.upstream_ca):
        context = ssl.create_default_context(cafile=settings.upstream_ca)
    if settings.upstream_cert:
        with _reading("upstream_cert and its key", settings.upstream_cert):
            context.load_cert_chain(settings.upstream_cert, settings.upstream_key, password="")
    return context


@contextmanager
def _reading(what: str, path: str | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Problem(f"Cannot read {what}, {path}: {error}") from None
