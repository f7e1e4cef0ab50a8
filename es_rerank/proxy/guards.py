"""Who may use the proxy's own endpoints."""

import hmac

from aiohttp import web

from es_rerank.protocol.errors import HttpError


def require_token(request: web.BaseRequest, token: str | None, setting: str) -> None:
    refuse_other_sites(request)
    if not token:
        raise HttpError(403, "security_exception", f"set {setting} to use this endpoint")
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    is_right = hmac.compare_digest(given.encode(errors="replace"), token.encode())
    if scheme.lower() != "bearer" or not is_right:
        raise HttpError(401, "security_exception", f"send the {setting} as a bearer token")


def refuse_other_sites(request: web.BaseRequest) -> None:
    """Browsers say which page a request comes from. Other clients say nothing."""
    origin = request.headers.get("Origin", f"//{request.host}").partition("//")[2]
    site = request.headers.get("Sec-Fetch-Site", "none")
    if origin != request.host or site not in ("none", "same-origin"):
        raise HttpError(403, "security_exception", "this endpoint is closed to other sites' pages")
